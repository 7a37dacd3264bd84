# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Turns one run of the lab into a line for each test case: "ok", "not ok" after the case's
# diagnostics, or "skip". The input is the output of run-programs in each guest with the prefix
# "guestN: ", and then "lab: STATUS". A plan that is not met, or an unexplained exit status, counts
# as one more failure. A note that starts with "measured: " is shown whether or not its case fails.

function fail(g, what) {
	printf "%snot ok %s: %s\n", notes[g], configuration, what
	notes[g] = ""
	failures++
	fflush()
}

function test_case(g, line,    name) {
	cases[g]++
	name = line
	sub(/^(not )?ok [0-9]+ /, "", name)
	if (line ~ /^not ok/) {
		failed_cases[g]++
		fail(g, name)
	} else {
		print (name ~ /# (SKIP|XFAIL)/ ? "skip" : "ok"), configuration ": " name
		notes[g] = ""
		fflush()
	}
}

function end_program(g, status,    name) {
	programs[g]++
	name = "guest " g ": " program[g]
	if (case_plan[g] != cases[g])
		fail(g, name " reported " cases[g] " cases of " case_plan[g])
	else if (g == 1 && !cases[g])
		fail(g, name " ran no case")
	else if (status != 0 && !failed_cases[g])
		fail(g, name " ended with status " status)
}

/^lab: / {
	lab_status = $2
	next
}

# The lab adds no prefix when there is only one guest.
guests == 1 {
	$0 = "guest1: " $0
}

match($0, /^guest[0-9]+: /) {
	g = substr($0, 6, RLENGTH - 7) + 0
	line = substr($0, RLENGTH + 1)

	if (line ~ /^run-programs: count /) {
		program_plan[g] = $NF + 0
	} else if (line ~ /^run-programs: begin /) {
		program[g] = $NF
		case_plan[g] = "no plan"
		cases[g] = failed_cases[g] = 0
		notes[g] = ""
	} else if (line ~ /^1\.\.[0-9]+/) {
		case_plan[g] = substr(line, 4) + 0
	} else if (line ~ /^(not )?ok [0-9]+ /) {
		test_case(g, line)
	} else if (line ~ /^run-programs: status /) {
		end_program(g, $NF + 0)
	} else if (sub(/^(# +)*measured: /, "", line)) {
		print "# " configuration ": " line
		fflush()
	} else if (line != "") {
		sub(/^(# )+/, "", line)
		notes[g] = notes[g] "#   " line "\n"
	}
}

END {
	for (g = 1; g <= guests; g++)
		if (!program_plan[g] || programs[g] != program_plan[g])
			fail(g, "guest " g " finished " programs[g] + 0 " programs of " program_plan[g] + 0)
	if (lab_status != "0" && !failures)
		fail(0, "the lab ended with status " lab_status)
}
