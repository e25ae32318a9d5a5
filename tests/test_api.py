"""The public API's signatures and docstrings, as help(), editors and type checkers read them."""

import inspect
import pydoc
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import pytest

import svspark

PUBLIC_FUNCTIONS = [name for name in svspark.__all__ if name.islower() and name != "__version__"]


def test_dir_lists_only_the_public_names():
    assert set(dir(svspark)) == {*PUBLIC_FUNCTIONS, "InputError", "Result", "RunError", "__version__"}
    assert len(PUBLIC_FUNCTIONS) == 11 and svspark.Result.__name__ == "Result"


def test_the_signature_has_real_names_types_and_defaults():
    signature = inspect.signature(svspark.scan)
    parameters = signature.parameters
    assert [name for name, parameter in parameters.items() if parameter.kind != parameter.KEYWORD_ONLY] == [
        "genotypes",
        "pheno",
    ]
    assert (parameters["min_mac"].annotation, parameters["min_mac"].default) == (float, 5.0)
    assert (parameters["trait"].annotation, parameters["trait"].default) == (Sequence[str], signature.empty)
    assert inspect.signature(svspark.sets).parameters["threshold"].default == 2.5e-6
    assert signature.return_annotation == "Result"


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_help_shows_every_option_with_its_meaning(name):
    function = getattr(svspark, name)
    text = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert f"\n{name}(" in text and "**" not in text
    for field in fields(function.options):
        assert f"{field.name}: {field.metadata['help']}" in text
        assert field.name in inspect.signature(function).parameters


def test_a_duplicate_argument_is_rejected():
    with pytest.raises(TypeError, match="multiple values for keyword argument 'genotypes'"):
        svspark.scan("a.bed", "p.tsv", genotypes="b.bed", trait="y", out="o")


def test_mypy_catches_a_misspelt_keyword_and_a_wrong_choice():
    code = "import svspark\n" + "".join(
        f"svspark.scan('g.bed', 'p.tsv', trait='y', out='o', {keyword}).hits()\n"
        for keyword in ("min_mac=3", "min_mack=3", "link='cloglog'")
    )
    argv = sys.executable, "-m", "mypy", "--config-file=", "--ignore-missing-imports", "-c", code
    argv += "--follow-imports=silent", "--no-site-packages", "--cache-dir=/dev/null"
    output = subprocess.run(argv, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    keyword_error, choice_error = (line for line in output.splitlines() if "error:" in line)
    assert keyword_error.startswith('<string>:3: error: Unexpected keyword argument "min_mack"')
    assert choice_error.startswith('<string>:4: error: Argument "link"')
