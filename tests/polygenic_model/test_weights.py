"""The weights files, as their readers take them."""

import gzip
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed

from svspark.errors import InputError
from svspark.genotypes.source import build_variant_table
from svspark.io.storage import Location
from svspark.polygenic_model.weights import parse_genome_build, write_catalog_weights, write_plink_weights

POSITIONS, IDS = [0, 10, 20, 20, 30, 40], ["probe", ".", "rs7", "rs7", "chip;rs8", "."]
REFS, ALTS = ["A", "T", "C", "C", "GAT", "A" * 40], ["G", "C", "A", "G", "GCT", "A"]
VARIANTS = build_variant_table(["2"] * 6, POSITIONS, IDS, REFS, ALTS)
WEIGHTS = np.array([0.5, -1, 2, 0.25, 4, -8])


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_the_documented_command_scores_every_variant_whatever_its_id_and_allele_order(tmp_path):
    positions = [position + 1 for position in POSITIONS]
    variants = build_variant_table(["2"] * 6, positions, IDS, REFS, ALTS)
    write_plink_weights(Location.from_path(tmp_path / "model/weights/ldl.txt.gz"), variants, WEIGHTS)
    calls = np.random.default_rng(1).integers(0, 3, (60, 6))
    sites = {"chromosome": ["2"] * 6, "bp_position": positions, "sid": IDS}
    to_bed(tmp_path / "others.bed", 2.0 - calls, sites | {"allele_1": REFS, "allele_2": ALTS})
    manual = (Path(__file__).parents[2] / "docs/polygenic.md").read_text().replace("\\\n", "")
    [command] = re.findall(r"^plink2 .*", manual, re.MULTILINE)
    subprocess.run(shlex.split(command), check=True, capture_output=True, cwd=tmp_path)
    np.testing.assert_allclose(pd.read_table(tmp_path / "plink2.sscore")["SCORE1_SUM"], calls @ WEIGHTS)


def test_the_catalog_file_has_its_header_rsids_and_minimal_alleles(tmp_path):
    file = tmp_path / "T_1.pgs.txt.gz"
    write_catalog_weights(Location.from_path(file), VARIANTS, WEIGHTS, "T>=1", parse_genome_build("HG19"))
    lines = gzip.decompress(file.read_bytes()).decode().splitlines()
    header = dict(line[1:].split("=") for line in lines if line.startswith("#"))
    expected = {"pgs_id": "T_1", "trait_reported": "T> 1", "genome_build": "GRCh37", "variants_number": "5"}
    assert header.items() >= expected.items()
    assert [line.split("\t") for line in lines[len(header) :]] == [
        ["rsID", "chr_name", "chr_position", "effect_allele", "other_allele", "effect_weight"],
        ["", "2", "10", "C", "T", "-1"],
        ["rs7", "2", "20", "A", "C", "2"],
        ["rs7", "2", "20", "G", "C", "0.25"],
        ["rs8", "2", "31", "C", "A", "4"],
        ["", "2", "40", "A", "A" * 40, "-8"],
    ]


def test_a_build_that_the_catalog_rejects_is_refused():
    with pytest.raises(InputError, match="--genome-build cannot be GRCm39"):
        parse_genome_build("GRCm39")
