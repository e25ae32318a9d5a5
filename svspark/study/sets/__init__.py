"""The sets of --sets, and the masks that choose among their variants."""
