import gzip

import numpy as np
import pytest

from svspark.errors import InputError
from svspark.genotypes.chromosomes import normalize_chromosome
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import build_variant_table
from svspark.options.inputs import ReadOptions


def make_variants(chroms, positions, ids=None):
    return build_variant_table(
        chroms, positions, ids or ["."] * len(chroms), ["A"] * len(chroms), ["G"] * len(chroms)
    )


@pytest.mark.parametrize(
    "spellings",
    ["1 01 chr1 Chr01", "X 23 chrX x 0X", "Y 24 chrY", "XY 25 PAR1 chrPAR2", "MT M 26 chrM", "0", "chrUn_x"],
)
def test_one_chromosome_has_one_canonical_name(spellings):
    assert {normalize_chromosome(name) for name in spellings.split()} == {spellings.split()[0]}


@pytest.mark.parametrize(
    ("options", "selected"),
    [
        ({"chrom": ("1-22",)}, [0, 1]),
        ({"chrom": ("chr2-chrX", "M")}, [1, 2, 3, 4]),
        ({"chrom": ("XY",)}, [3]),
        ({"region": ("chrX:1-100,000",)}, [3]),
        ({"region": ("22:200-", "1:100")}, [0, 1]),
        ({"region": ("22:1-500", "1:1-500"), "chrom": ("1",)}, [0]),
    ],
)
def test_flags(options, selected):
    variants = make_variants(["1", "22", "X", "XY", "MT"], [100, 200, 5_000_000, 70_000, 3])
    assert (
        np.flatnonzero(
            Selection.from_options(ReadOptions(**options)).with_human_codes(True).mask(variants)
        ).tolist()
        == selected
    )


@pytest.mark.parametrize("options", [{"region": ("1:9-3",)}, {"region": ("1:a-b",)}, {"chrom": ("9-3",)}])
def test_flags_that_make_no_sense(options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        Selection.from_options(ReadOptions(**options))


@pytest.mark.parametrize("seed", range(10))
def test_overlapping_regions_equal_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    regions = [(str(rng.integers(1, 3)), start, start + rng.integers(30)) for start in rng.integers(0, 99, 6)]
    chroms = [str(c) for c in rng.integers(1, 4, 200)]
    positions = rng.integers(0, 130, 200)
    selection = Selection(regions=regions)
    for chrom, pos, selected in zip(chroms, positions, selection.mask(make_variants(chroms, positions))):
        assert selected == any(c == chrom and start <= pos <= end for c, start, end in regions)
        overlaps = any(c == chrom and start <= pos + 5 and pos <= end for c, start, end in regions)
        assert selection.may_include_ranges({chrom: (pos, pos + 5)}) == overlaps


@pytest.mark.parametrize(
    "text",
    [
        "rs1\n1:5:A:C,T",
        "\ufeffrs1\r\n\r\n1:5:A:C,T \r\n",
        'SNP\tP\n"RS1"\t.\n1:5:A:C,T\t.',
        "rs1,0.5\n1:5:A:C,T",
    ],
)
def test_list_formats_give_the_same_selection(text, tmp_path):
    (tmp_path / "ids.gz").write_bytes(gzip.compress(text.encode()))
    variants = make_variants(["1"] * 4, [5] * 4, ["rs1", "rs11", "1:5:A:C,T", "."])
    for flag, selected in (("extract", [0, 2]), ("exclude", [1, 3])):
        selection = Selection.from_options(ReadOptions(**{flag: str(tmp_path / "ids.gz")}))
        assert np.flatnonzero(selection.mask(variants)).tolist() == selected


def test_the_message_for_an_empty_selection_names_the_filters(tmp_path):
    (tmp_path / "ids").touch()
    selection = Selection.from_options(ReadOptions(chrom=("1",), extract=str(tmp_path / "ids")))
    assert not selection.mask(make_variants(["1"], [1], ["rs1"])).any()
    assert f"--chrom and --extract {tmp_path / 'ids'}" in str(selection.make_empty_selection_error())
