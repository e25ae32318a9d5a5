"""The genome build that a file's header declares."""

import re

# Each build's aliases, the RefSeq accession of its chromosome 1, and that chromosome's length.
_BUILD_MARKERS = {
    "NCBI36": r"NCBI_?36|hg18|NC_000001\.9|247249719",
    "GRCh37": r"GRCh37|hg19|b37|hs37d5|g1k_v37|assembly19|NC_000001\.10|249250621",
    "GRCh38": r"GRCh38|hg38|hs38DH|hs38d1|assembly38|NC_000001\.11|248956422",
    "T2T-CHM13": r"CHM13(?:v\d)?|NC_060925\.1|248387328",
    "GRCm38": r"GRCm38|mm10|NC_000067\.6|195471971",
    "GRCm39": r"GRCm39|mm39|NC_000067\.7|195154279",
}
_BUILD_PATTERNS = {
    build: re.compile(rf"(?<![a-z\d])(?:{markers})(?![a-z\d])", re.IGNORECASE)
    for build, markers in _BUILD_MARKERS.items()
}
_LIFTOVER_TARGET = re.compile(r"(?:mapped|lifted) to (\S+)", re.IGNORECASE)  # as in GENCODE's lift37 files


def find_build(text: str) -> str | None:
    """Return the canonical name of the build that `text` names, or None if it names none or several."""
    for scope in (" ".join(_LIFTOVER_TARGET.findall(text)), text):
        builds = [build for build, pattern in _BUILD_PATTERNS.items() if pattern.search(scope)]
        if len(builds) == 1:
            return builds[0]
    return None
