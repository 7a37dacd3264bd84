# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Writes each block of shell commands in README.md and the manual to a file in the folder `out`. For
# each block it prints the file's name, the page and line, and the text of the "run:" comment that
# must precede the block.

function begin() {
	file = sprintf("%03d", ++blocks)
	print file, FILENAME ":" FNR, (where == "" ? "unmarked" : where)
	where = ""
}

FNR == 1 || /^```$/ || (FILENAME ~ /rst$/ && /^[^ ]/) {
	file = ""
}

file != "" {
	if (FILENAME ~ /rst$/)
		sub(/^   /, "")
	print >(out "/" file)
}

/^(\.\.|<!--) run: / {
	where = $0
	sub(/^[^:]*: /, "", where)
	sub(/ -->$/, "", where)
}

/^(\.\. code-block:: |```)sh$/ {
	begin()
}
