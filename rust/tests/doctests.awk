# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Usage: awk -v kunit=[y] -f doctests.awk FILE...
#
# Prints a Rust module with one function for each example in the doc comments of the files. With
# kunit=y the functions are KUnit cases. The kernel's rustdoc_test_builder and rustdoc_test_gen
# cannot do this job, because they accept only files under rust/kernel.
#
# As in rustdoc, an example is a fenced block that names no other language, "#" hides a line, and
# an example that uses "?" ends in `Ok::<(), Error>(())`.

BEGIN {
	if (kunit)
		print "#[kernel::macros::kunit_tests(rdma_doctests)]"
	print "mod tests {\nuse super::*;"
}

FNR == 1 {
	name = FILENAME
	sub(/.*\/rust\//, "", name)
	sub(/\.rs$/, "", name)
	gsub(/[^a-z0-9]/, "_", name)
	count = 0
}

!sub(/^ *\/\/[\/!] ?/, "") { next }

/^```/ && !fenced {
	fenced = 1
	example = /^```(rust)?$/
	if (example) {
		examples++
		printf "// %s:%d\n%s", FILENAME, FNR, kunit ? "#[test]\n" : ""
		printf "fn %s_%d() -> Result {\n", name, count++
	}
	next
}

/^```/ {
	if (example)
		print (last ~ /^Ok::</ ? "}" : "Ok(())\n}")
	fenced = example = 0
}

example {
	sub(/^#( |$)/, "")
	print
	last = $0
}

END {
	print "}"
	exit !examples
}
