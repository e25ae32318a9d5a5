"""Genotype files of every format, behind one reader protocol."""
