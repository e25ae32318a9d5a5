import re
from html import unescape

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import svspark
from svspark.errors import InputError
from svspark.reporting import methods
from tests.reporting.browser import CHROMIUM, open_tab
from tests.results.fabricated import SyntheticResult, make_genome_rows, make_rows

MARKUP = (
    "<script>alert(1)</script>",
    '"><img src=//127.0.0.1:9/x onerror=alert(2)>',
    r"$\frac{$ {{7*7}} 身長",
)


@pytest.fixture(scope="module")
def tab():
    if not CHROMIUM:
        pytest.skip("chromium is not installed")
    with open_tab() as browser_tab:
        yield browser_tab


@pytest.fixture(scope="module")
def markup_result(tmp_path_factory):
    """Return a result directory in which every user-defined name is HTML, TeX or Jinja markup."""
    variants = {"chrom": ["1", "2", "$^$", "1"], "pos": [5, 5, 5, 9_000_000], "id": [*MARKUP, "rs1"]}
    # Two hits have neighbours, and so a regional plot.
    variants["chrom"] += ["2", "2", "$^$", "$^$"]
    variants["pos"] += [6, 7, 6, 7]
    variants["id"] += ["rs2", "rs3", "rs4", "rs5"]
    traits = {
        name: [make_rows(name, **variants, mlog10p=[9, 400, 12, *[1] * 5], alt="<DEL>")] for name in MARKUP
    }
    entry = {"covariates": list(MARKUP), "dropped": {MARKUP[0]: 12}, "levels": dict.fromkeys(MARKUP[:2], 250)}
    return SyntheticResult(tmp_path_factory.mktemp("hostile"), traits).finish(
        entry, {"<b>": t"sample {'S8':private} holds <i>"}, keep=MARKUP[0], title=MARKUP[1]
    )


def read_report_text(directory):
    page = re.sub(r"<(style|script)>.*?</\1>", "", (directory / "report.html").read_text("utf-8"), flags=re.S)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page)).split())


def test_the_page_opens_offline_and_names_stay_text(tab, markup_result):
    tab.open_page(markup_result / "report.html")
    assert tab.get_console_events() == []
    assert tab.get_requested_urls() == [(markup_result / "report.html").as_uri()]
    assert tab.evaluate("[...document.querySelectorAll('h2')].map(h => h.firstChild.data)") == [
        "Shared loci",
        *MARKUP,
        "Methods",
    ]
    assert tab.evaluate("document.scripts.length") == 1
    assert tab.evaluate("document.querySelector('h1').textContent") == MARKUP[1]
    assert tab.evaluate("[...document.images].map(image => image.naturalWidth > 500)") == [True] * 12


def test_the_browser_check_notices_errors_and_requests(tab, tmp_path):
    (tmp_path / "bad.html").write_text("<img src=absent.png><script>nothing()</script>")
    tab.open_page(tmp_path / "bad.html")
    assert len(tab.get_console_events()) == len(tab.get_requested_urls()) == 2


def test_a_click_sorts_the_loci(tab, markup_result):
    tab.open_page(markup_result / "report.html")
    click = """(() => {
        const table = document.querySelector(".results");
        [...table.querySelectorAll("button")].find(button => button.textContent === "%s").click();
        return [...table.tBodies[0].rows].map(row => row.cells[0].textContent).join("");
    })()"""
    assert [tab.evaluate(click % name) for name in ("p", "p", "Chr")] == ["123", "321", "231"]


def test_plots_are_files_with_plain_names(markup_result):
    kinds = ("manhattan", "qq", "locus1", "locus2")
    files = {file.name for file in (markup_result / "report_plots").glob("script*")}
    assert files == {f"script_alert_1_script.{kind}.{suffix}" for kind in kinds for suffix in ("png", "pdf")}
    assert (markup_result / "report_plots" / "script_alert_1_script.qq.pdf").read_bytes().startswith(b"%PDF")
    with Image.open(markup_result / "report_plots" / "script_alert_1_script.manhattan.png") as image:
        assert round(image.info["dpi"][0]) == 300 and image.convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_failed_traits_and_underflowed_p_values_are_shown(markup_result):
    assert "Not scanned: <b>. sample [see the log] holds <i>" in read_report_text(
        markup_result
    ) and "sample S8" not in read_report_text(markup_result)
    assert "1.0×10 −400" in read_report_text(markup_result)
    assert "1.0e-400" in str(svspark.Result(markup_result)) and "Not scanned: <b>" in str(
        svspark.Result(markup_result)
    )
    hits = pd.read_csv(markup_result / "hits.tsv", sep="\t")
    assert list(hits["mlog10p"]) == [400] * 3 + [12] * 3 + [9] * 3 and list(hits["trait"]) == [*MARKUP] * 3


def test_report_writes_the_same_page_whatever_the_callers_style(tmp_path):
    page = SyntheticResult(tmp_path, {"t": make_genome_rows("t", 3000, 0)}).finish() / "report.html"
    expected_bytes = page.read_bytes()
    page.unlink()
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        assert svspark.report(tmp_path) == str(page)
        assert matplotlib.rcParams["text.usetex"]
    assert page.read_bytes() == expected_bytes

    best = svspark.Result(tmp_path).sumstats().nsmallest(5, "p")["id"]
    assert re.search("No variant passed the threshold.*" + ".*".join(best), read_report_text(tmp_path))
    assert len((tmp_path / "loci.tsv").read_text().splitlines()) == 1
    assert "No variant has p < 5e-08." in str(svspark.Result(tmp_path))


def test_a_trait_with_nothing_tested(tmp_path):
    SyntheticResult(tmp_path, {"t": [make_rows("t", chrom="1", pos=[1, 2], mlog10p=[np.nan] * 2)]}).finish()
    assert "None of the variants could be tested" in read_report_text(
        tmp_path
    ) and "low_mac 2" in read_report_text(tmp_path)


def test_sets_have_a_report_by_gene_but_no_loci(tmp_path):
    columns = {"set": ["<i>APOB", "<i>APOB", "LDLR", "NONE"], "max_maf": [0.001, 0.01, 0.01, 0.01]}
    columns |= {"chrom": ["2", "2", "19", None], "start": [9, 9, 70, None], "n_variants": [3, 8, 5, 0]}
    columns |= {"mask": "<b>lof", "lead": [False, True, True, True], "beta_carrier": 1.0, "se_carrier": 0.5}
    columns |= {
        "p_gene": [2e-11, 2e-11, 0.1, None],
        "mlog10p_gene": [10.7, 10.7, 1, None],
        "top_variant": "rs7",
    }
    rows = make_rows("ldl", "sets", **columns, mlog10p=[7, 11, 1, np.nan], p_skato=[0, 1e-9, None, None])
    result = svspark.Result(SyntheticResult(tmp_path, {"ldl": [rows]}, "sets").finish(max_maf=(0.001, 0.01)))
    assert re.search(
        r"<i>APOB 2 2.0×10.* <b>lof 0.01 8 – 2.72 1.02 to 7.24 rs7 .* LDLR",
        page := read_report_text(tmp_path),
    )
    assert (
        page.count("APOB") == 2 and "SKAT, SKAT-O and ACAT-V" in page and "0.05 or less counted as 0" in page
    )
    assert re.search(r"Top sets.*<i>APOB +2:9 +<b>lof +0.01 .* 2.0e-11", str(result), re.S)
    assert not (tmp_path / "loci.tsv").exists()
    for failing_call in (result.loci, lambda: svspark.export(result, format="ssf", out=tmp_path)):
        with pytest.raises(InputError, match="svspark sets"):
            failing_call()


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        (
            {"trait": "biomarker,symptom", "primary": "disease", "prevalence": 0.06, "covariates": "age,sex"},
            "Kang et al. 2017.*to be 0.06.*were age and sex.*likelihood-ratio tests for continuous",
            "Wald|t tests",
        ),
        (
            {"trait": "biomarker", "primary": "disease", "prevalence": 0.06, "method": "published"},
            "K = 0.03.*K = 0.12.*standardised.*retrospective likelihood.*Wald tests",
            "shrunk|weighting",
        ),
        (
            {"trait": "symptom", "primary": "age", "tails": "45,60"},
            r"extremes of age \(at most 45",
            "revalence",
        ),
        (
            {"trait": "biomarker", "interaction": "age"},
            "β is the interaction.*genotype with age",
            r"\(environment",
        ),
        (
            {"trait": "disease", "coding": "max3"},
            "p is that of MAX3; β is additive.*Kang et al. 2014",
            "shrunk",
        ),
        ({"trait": "grade", "type": "ordinal", "link": "logit"}, "grade = 3 .*ordered logistic", "probit"),
    ],
)
def test_the_report_describes_the_analysis_that_was_run(cohort, tmp_path, options, present, absent):
    pheno = pd.read_csv(cohort / "pheno.tsv", sep="\t")
    pheno["grade"] = pd.qcut(pheno["biomarker"], 4, labels=False)
    if "covariates" in options:  # a trait that the disease raises, so that the disease's variants are shrunk
        pheno["biomarker"] += 3 * pheno["biomarker"].std() * pheno["disease"]
    pheno = pheno[~pheno["age"].between(45, 60)] if "tails" in options else pheno
    rows = svspark.scan(cohort / "genotypes", pheno, out=tmp_path, **options).sumstats()
    text = read_report_text(tmp_path).partition("Options and versions")[0]
    assert re.search(present, text) and not re.search(absent, text)
    if "covariates" in options:
        shrunk = rows.query("test == 'ipw' and trait == 'biomarker' and p_sv < 1e-3").nsmallest(10, "p_sv")
        assert len(shrunk) and re.search(
            "Results from inverse-probability weighting.*" + " .*".join(shrunk["id"]), text
        )


def test_the_disease_beside_its_secondary_traits_has_its_own_methods(cohort, tmp_path):
    options = {"trait": "symptom,disease", "primary": "disease", "prevalence": 0.06}
    svspark.scan(cohort / "genotypes", cohort / "pheno.tsv", out=tmp_path, **options)
    text = read_report_text(tmp_path)
    assert "prospective likelihood" in text and "conditional on the sampling of cases and controls" in text
    assert text.count("Results from inverse-probability weighting") == 1


def test_genes_name_the_loci_and_a_later_report_can_change_them(tmp_path):
    lines = [
        ("HOST", 900, 1100, "protein_coding"),
        ("RNA", 990, 1010, "lncRNA"),
        ("FAR", 9000, 9500, "protein_coding"),
    ]
    (tmp_path / "genes.gtf").write_text(
        "".join(
            f'chr1\t.\tgene\t{start}\t{end}\t.\t+\t.\tgene_id "{name}"; gene_type "{kind}";\n'
            for name, start, end, kind in lines
        )
    )
    rows = make_rows("t", chrom=["1", "1", "1", "2"], pos=[1000, 2000, 900_000, 5], mlog10p=[20, 1, 10, 9])
    result = svspark.Result(
        SyntheticResult(out := tmp_path / "out", {"t": [rows]}).finish(genes=str(tmp_path / "genes.gtf"))
    )
    written = pd.read_csv(out / "loci.tsv", sep="\t")
    assert written[["nearest_gene", "gene_distance"]][:2].to_numpy().tolist() == [
        ["HOST", 0],
        ["FAR", 890_500],
    ]
    assert written.notna().any().all() and {"n", "log_or"} <= set(written) and "HOST" in str(result)
    assert "rs1000, in HOST" in read_report_text(out) and "no gene on 2" in read_report_text(out)

    (tmp_path / "genes.bed").write_text("1\t1499\t1600\t<i>NEAR\n")
    svspark.report(out, genes=tmp_path / "genes.bed", title="Ours")
    assert read_report_text(out).startswith("Ours") and "rs1000, near <i>NEAR" in read_report_text(out)


@pytest.mark.parametrize(
    ("entry", "effect"),
    [
        ({}, "odds ratio 2.23, 95% CI 1.63 to 3.05"),
        ({"type": "ordinal", "beta_unit": "log odds"}, "odds ratio 1.65, 95% CI 1.36 to 2.01"),
        ({"type": "time_to_event", "beta_unit": "log hazard"}, "hazard ratio 1.65, 95% CI 1.36 to 2.01"),
        ({"type": "continuous", "beta_unit": "SD"}, "β 0.500, 95% CI 0.304 to 0.696"),
    ],
)
def test_effects_are_ratios_where_the_trait_has_them(tmp_path, monkeypatch, entry, effect):
    monkeypatch.setattr(methods, "paragraph", lambda _: "")  # synthetic rows have no model
    rows = make_rows("t", chrom="1", pos=[5], mlog10p=[9], beta=0.5, se=0.1)
    result = svspark.Result(SyntheticResult(tmp_path, {"t": [rows]}).finish(entry))
    name, value, low, high = re.fullmatch(r"(.*) (\S+), 95% CI (\S+) to (\S+)", effect).groups()
    assert effect in read_report_text(tmp_path)
    assert re.search(f"(?i){name} 95% CI.* {value} {low} to {high}", read_report_text(tmp_path))
    assert (f"{name} (95% CI)" in str(result) and f"{value} ({low}-{high})" in str(result)) == (name != "β")
