import argparse
import re
import shlex
from pathlib import Path

import pytest

from svspark import cli
from svspark.cli import COMMANDS
from svspark.commands.association import RESULT
from svspark.loci.tables import CREDIBLE_SETS, LOCI
from svspark.results.columns import SCHEMAS, Status
from svspark.results.columns import Test as Method

ROOT = Path(__file__).parents[1]


def read(page):
    return (ROOT / page).read_text("utf-8")


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/python.md", "docs/outcomes.md"])
def test_the_examples_run(spark, page, tmp_path, monkeypatch):
    """Every svspark command of the sh blocks, and every python block. A toml block names its file."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf").symlink_to(ROOT / "conf")
    names, ran = {}, 0
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", read(page), re.S | re.M):
        if language == "toml":
            (tmp_path / code.split()[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page, "exec"), names)
            ran += 1
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if (words := shlex.split(line, comments=True)) and Path(words[0]).name == "svspark":
                assert "--help" in words or cli.main(words[1:]) == 0, line
                ran += 1
    assert ran >= 3


def test_the_architecture_page_quotes_the_code_as_it_is():
    code = "".join(file.read_text("utf-8") for file in (ROOT / "svspark").rglob("*.py"))
    quotations = re.findall(r"^```py\n(.*?)^```", page := read("docs/architecture.md"), re.S | re.M)
    assert quotations and [text for text in quotations if text not in code] == []
    files = [file.as_posix() for folder in ("svspark", "tests") for file in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", page)
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def reference_rows(command):
    cli.add_options(parser := argparse.ArgumentParser(add_help=False), COMMANDS[command].options)
    for action in (each for each in parser._actions if each.dest != "config"):
        usage = " ".join([*action.option_strings, action.metavar or ""]).strip().replace("|", r"\|")
        yield f"| `{usage}` | {action.help.replace('%%', '%')} |"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_command_reference_has_every_flag_as_declared(command):
    section = read("docs/commands.md").partition(f"\n## {command}\n")[2].partition("\n## ")[0]
    inherited = set(reference_rows("scan") if command in ("sets", "structure", "polygenic") else ())
    assert set(re.findall(r"^\| `.*", section, re.M)) == set(reference_rows(command)) - inherited


def test_the_results_page_has_every_file_column_status_and_test():
    quoted = set(" ".join(re.findall(r"`([^`\n]+)`", read("docs/results.md"))).replace("/", " ").split())
    columns = [name for schema in (*SCHEMAS.values(), LOCI, CREDIBLE_SETS) for name in schema.names]
    labels = [each.name for each in (*Status, *Method) if each.name != "none"]
    assert {
        *(name.partition("/")[0] for name in (*RESULT.files, *RESULT.directories)),
        *columns,
        *labels,
    } - quoted == set()
