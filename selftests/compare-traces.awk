# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Compares two traces of the adapter, with a line "ok" or "not ok" for each
# difference. The files are trace-differences, and then each trace after an
# assignment to "side". "mode" names the comparison in the output.
#
# Threads and timers decide how often each access occurs, and in what order. The traces are
# therefore compared as sets, whose members ("facts") are each kind of access, alone and with the
# value of each of its fields. Object numbers are ignored.

side == "" {
	if ($1 == "either")
		ignored[$2 " " $3]
	else if (NF && $1 !~ /^#/)
		expected[$0]
	next
}

{
	lines[side]++
	facts[side " " $2]
	for (i = 3; i <= NF; i++) {
		split($i, field, "=")
		if (field[2] !~ /^#/ && !(($2 " " field[1]) in ignored))
			facts[side " " $2 " " $i]
	}
}

function report(passes, text) {
	print (passes ? "ok" : "not ok") " trace-" mode ": " text
}

END {
	report(lines["upstream"] && lines["ferrule"], "both stacks leave a trace")
	for (own in facts) {
		split(own, words, " ")
		other = words[1] == "ferrule" ? "upstream" : "ferrule"
		fact = substr(own, length(words[1]) + 2)
		# A kind of access that the other side lacks is one difference, whatever its fields.
		if ((other " " fact) in facts || (3 in words && !((other " " words[2]) in facts)))
			continue
		differences[own]
		if (!(own in expected))
			report(0, "only " words[1] " has " fact ", which trace-differences does not explain")
	}
	for (own in expected)
		report(own in differences, "listed difference: " own)
}
