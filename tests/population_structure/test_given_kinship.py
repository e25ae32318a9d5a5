"""Kinship from a pedigree, and from other programs' files."""

import gzip
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from svspark.cli import make_parser
from svspark.commands.background import find_structure_directory
from svspark.errors import InputError
from svspark.genotypes.formats.plink_text import read_plink_samples
from svspark.genotypes.source import Samples
from svspark.genotypes.store import MANIFEST
from svspark.io.storage import Location
from svspark.options.structure import BackgroundOptions
from svspark.population_structure.pedigree import pedigree_pairs
from svspark.study.background import Background

SAMPLES = Samples.from_ids(["a", "b", "c", "d"], ["F", "F", "G", "G"])
FILES = {
    "plink2.kin0": "#FID1\tIID1\tFID2\tIID2\tKINSHIP\nF\tb\tF\ta\t.25\nG\td\tG\tc\t.125\nG\tc\tF\ta\t-.1\n",
    "no_fid.kin0": "#IID1\tIID2\tKINSHIP\nb\ta\t0.25\nd\tc\t0.125\na\tb\t0.25\nz\ta\t0.25\nc\tc\t0.5\n",
    "king.kin": "FID\tID1\tID2\tPhi\tKinship\nF\ta\tb\t0\t0.25\nG\tc\td\t0\t0.125\n",
    "ukb_rel.dat": "ID1 ID2 HetHet IBS0 Kinship\na b 0.1 0 0.25\nc d 0.1 0 0.125\n",
    "saved.csv": "Relatives\n\nid1;id2;kinship\r\na;b;0,25\r\n;;\r\nc;d;0,125\r\n",
    "king.seg": "FID1\tID1\tFID2\tID2\tPropIBD\tInfType\nF\ta\tF\tb\t0.5\tFS\nG\tc\tG\td\t0.25\t2nd\n",
    "genesis.txt": '"ID1" "ID2" "kin" "k0"\n"1" "a" "b" 0.25 0.2\n"2" "c" "d" 0.125 0.5\n',
    "hail.tsv": "i.s\tj.s\tkin\tibd0\na\tb\t2.5e-01\t0\nc\td\t1.25e-01\t0.5\n",
    "nested.tsv": 'i\tj\tkin\n{"s":"a"}\t{"s":"b"}\t0.25\n{"s":"c"}\t{"s":"d"}\t0.125\n',
    "infinite.kin0": "#IID1\tIID2\tKINSHIP\na\tb\t0.25\nc\td\t0.125\na\tc\t-Inf\na\td\tnan\nb\td\t-nan\n",
    "saige.mtx": "%%MatrixMarket matrix coordinate real symmetric\n4 4 3\n1 1 1.01\n2 1 .25\n4 3 .5\n",
    "cohort.grm.sp": "0\t0\t1.01\n1\t0\t0.25\n3\t2\t0.5\n3\t3\t0.99\n",
}


def relatives_from(source):
    return Background.from_options(None, BackgroundOptions(kinship=source), SAMPLES).relatives.toarray()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cohort.grm.id").write_text("G\td\nG\tc\nF\tb\nF\ta\n")
    (tmp_path / "saige.mtx.sampleIDs.txt").write_text("d\nc\nb\na\n")
    return tmp_path


@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("name", FILES)
def test_each_program_s_file_gives_the_same_pairs(name, ending, folder):
    data = FILES[name].encode()
    (file := folder / f"{name}{ending}").write_bytes(gzip.compress(data) if ending else data)
    assert np.array_equal(relatives_from(str(file)), np.kron([[0.5, 0], [0, 0.25]], [[0, 1], [1, 0]]))


def test_a_data_frame_serves_and_so_does_a_table_without_pairs(folder):
    assert relatives_from(pd.DataFrame({"ID1": ["a"], "ID2": ["d"], "Kinship": [0.25]}))[3, 0] == 0.5
    (folder / "none.kin0").write_text("#IID1\tIID2\tKINSHIP\n")
    background = Background.from_options(None, BackgroundOptions(kinship=str(folder / "none.kin0")), SAMPLES)
    assert background.relatives is None and background.record["kinship_from"] == "table"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("k.txt", "IID x\na 1\n", "ID1, ID2 and Kinship"),
        ("k.txt", "IID1 IID2 PI_HAT\na b 0.5\n", "ID1, ID2 and Kinship"),
        ("k.txt", "ID1 ID2 Kinship\na b 1\n", "halve"),
        ("k.txt", "ID1 ID2 Kinship\na b sibs\n", "should hold numbers"),
        ("k.txt", "ID1,ID2,Kinship\na,,0.25\n", "only one person"),
        ("k.txt", "ID1 ID2 Kinship\nx y 0.25\n", "no sample ID in common"),
        ("cohort.grm.sp", "4 1 0.5\n", "counted from 0"),
        ("cohort.grm.sp", "a b 0.5\n", "two row numbers"),
        ("k.txt", "ID1 ID2 Kinship\na b inf\n", "not a finite number"),
        ("k.kin0", "FID1 ID1 FID2 ID2 Kinship\nF a G c 0.1\n", "no pairs within families"),
        (
            "saige.mtx",
            "%%MatrixMarket matrix coordinate real symmetric\n5 5 1\n2 1 .5\n",
            "each of the 4 IDs",
        ),
        ("saige.mtx", "%%MatrixMarket matrix coordinate real symmetric\n4 4 2\n2 1 .5\n", "truncated"),
        ("saige.mtx", "2 1 .5\n", "MatrixMarket"),
        ("other.grm.sp", "1 0 0.5\n", "other.grm.id does not exist"),
    ],
)
def test_a_faulty_file_is_refused_by_its_cause(name, text, message, folder):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=message):
        relatives_from(str(folder / name))


@pytest.mark.parametrize("names", [["k.kin0"], ["k.kin"], ["k.kin0", "k.kin"], ["k.kin0", "other.tsv"]])
def test_king_sibling_files_and_several_files_are_joined(names, tmp_path):
    (tmp_path / "k.kin0").write_text("FID1 ID1 FID2 ID2 Kinship\nF a G c 0.0625\n")
    (tmp_path / "k.kin").write_text(FILES["king.kin"])
    (tmp_path / "other.tsv").write_text("ID1 ID2 Kinship\nx y 0.25\n")
    relationship = relatives_from([tmp_path / name for name in names])
    assert np.triu(8 * relationship).tolist() == [[0, 4, 1, 0], [0, 0, 0, 0], [0, 0, 0, 2], [0, 0, 0, 0]]


def test_the_flag_takes_several_files():
    parser = make_parser()
    assert parser.parse_args(["scan", "--kinship", "a", "b", "--kinship", "c"]).kinship == ["a", "b", "c"]


@pytest.mark.parametrize("listed", ["", "a b -0.01\n"])
def test_close_pairs_of_the_pedigree_that_a_table_lacks_are_restored(listed, tmp_path, caplog):
    samples = replace(SAMPLES, parents=np.array([["x", "y"], ["x", "y"], ["0", "0"], ["0", "0"]], object))
    (file := tmp_path / "k.txt").write_text(f"ID1 ID2 Kinship\nc d 0.125\n{listed}")
    background = Background.from_options(None, BackgroundOptions(kinship=str(file)), samples)
    assert background.relatives.toarray()[[0, 2], [1, 3]].tolist() == [0.5, 0.25]
    assert background.record["n_pairs_restored"] == 1 and "lacks 1 pairs" in caplog.text


@pytest.mark.parametrize(("manifest", "remaining"), [("{}", "pairs.tsv"), ('{"has_structure": true}', None)])
def test_a_store_without_its_structure_record_is_damaged(manifest, remaining, tmp_path):
    files = [Location.from_path(tmp_path / name) for name in (MANIFEST, "samples.parquet")]
    (tmp_path / MANIFEST).write_text("{}")
    assert find_structure_directory(BackgroundOptions(), files) is None
    (tmp_path / MANIFEST).write_text(manifest)
    if remaining:
        Location.from_path(tmp_path / "structure" / remaining).write_bytes(b"")
    with pytest.raises(InputError, match=r"damaged: structure/structure\.json is missing"):
        find_structure_directory(BackgroundOptions(), files)
    assert find_structure_directory(BackgroundOptions(structure="none"), files) is None


def test_a_pedigree_gives_each_degree_even_through_parents_who_are_not_genotyped(tmp_path):
    rows = ["F sib1 dad mum", "F sib2 dad mum", "F half dad 0", "F child sib1 0", "F cousin 0 sib2"]
    (tmp_path / "x.fam").write_text("".join(f"{row} 0 -9\n" for row in [*rows, "G sib1 dad mum"]))
    samples = read_plink_samples(Location.from_path(tmp_path / "x.fam"))
    pairs = pedigree_pairs(samples)
    sixteenths = [[0, 4, 2, 4, 2, 0], [0, 0, 2, 2, 4, 0], [0, 0, 0, 1, 1, 0], [0, 0, 0, 0, 1, 0]]
    assert np.triu(8 * pairs.relationship(6).toarray()).tolist() == sixteenths + [[0] * 6] * 2
    assert pedigree_pairs(replace(samples, parents=None)) is None
