import itertools

import pyarrow as pa
import pytest

from svspark.genotypes.alleles import assign_allele_ids, trim_allele, trim_alleles
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import build_variant_table


def trim_naively(pos, ref, alt):
    while len(ref) > 1 and len(alt) > 1 and ref[-1] == alt[-1]:
        ref = ref[:-1]
        alt = alt[:-1]
    while len(ref) > 1 and len(alt) > 1 and ref[0] == alt[0]:
        pos = pos + 1
        ref = ref[1:]
        alt = alt[1:]
    return pos, ref, alt


def test_trimming_equals_a_naive_loop():
    alleles = ["".join(bases) for length in range(1, 5) for bases in itertools.product("AC", repeat=length)]
    sites = [(70, ref, alt) for ref, alt in itertools.permutations(alleles, 2)]
    table = pa.table(dict(zip(["pos", "ref", "alt"], zip(*sites))))
    trimmed = trim_alleles(pa.concat_tables([table[:100], table[100:]]))
    assert list(zip(*trimmed.to_pydict().values())) == [trim_naively(*site) for site in sites]


@pytest.mark.parametrize(
    "site", [(9, "<INS>", "<DEL>"), (9, "AG", "AG]2:5]"), (9, "10", "20"), (9, "AT", "*")]
)
def test_symbolic_alleles_are_not_trimmed(site):
    assert trim_allele(*site) == site


@pytest.mark.parametrize(
    ("joined_ids", "ref", "alts", "expected"),
    [
        ("rs1", "G", "A,C", "rs1 rs1"),
        ("rs1;rs2", "G", "A,C", "rs1 rs2"),
        ("rs1;rs2", "G", "A,*,C", "rs1 . rs2"),
        ("rs1;rs2", "G", "A,*", "rs1;rs2 rs1;rs2"),
        ("rs1;rs2;rs3", "G", "A,C", "rs1;rs2;rs3 rs1;rs2;rs3"),
        ("2-50-G-C;2-50-G-A", "G", "A,C", "2-50-G-A 2-50-G-C"),
        ("rs1;2:50:G:C", "G", "A,C", "rs1 rs1;2:50:G:C"),
        ("2:50:G:A", "G", "A,C", "2:50:G:A 2:50:G:A"),
        ("chr2_51_G_T;chr2_50_G_T", "GG", "TG,GT", "chr2_50_G_T chr2_51_G_T"),
        ("chr2_900_G_C;chr2_900_G_A", "G", "A,C", "chr2_900_G_A chr2_900_G_C"),  # IDs of another build
    ],
)
def test_ids_of_each_alt(joined_ids, ref, alts, expected):
    assert assign_allele_ids(joined_ids, 50, ref, alts.split(",")) == expected.split()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("2:51:A:G", [0]),
        ("chr2:50:cat:cgt", [0]),
        ("2:50:CA:C", [1]),
        ("2:80:TCC:GCC", [2]),
        ("2_80_T_G", [2]),
        ("2_80_T_A", [3]),
        ("rs5", [2, 3]),
        ("2:50:C:G", []),
    ],
)
def test_names_of_padded_and_split_records(name, expected):
    joined_ids = "2_80_T_G;2_80_T_A;rs5"
    rows = [
        (50, ".", "CAT", "CGT"),
        (50, ".", "CAT", "CT"),
        (80, joined_ids, "T", "G"),
        (80, joined_ids, "T", "A"),
    ]
    mask = Selection(ids=[name]).mask(build_variant_table(["2"] * 4, *zip(*rows)))
    assert mask.nonzero()[0].tolist() == expected


def test_an_id_that_spells_the_first_alt_names_no_other():
    alleles = [
        ("G", "A"),
        ("G", "C"),
        ("A", "G"),
        ("G", "0"),
        ("C", "T"),
    ]  # then swapped, unobserved, flipped
    variants = build_variant_table(["2"] * 5, [50] * 5, ["chr2_50_G_A"] * 5, *zip(*alleles))
    assert Selection(ids=["chr2_50_G_A"]).mask(variants).tolist() == [True, False, True, True, True]
