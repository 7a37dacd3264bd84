# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Checks a capture of iWARP. The input is tshark's detailed output, because only that says whether a
# CRC is correct. Prints a line for each check, as tally.awk does.

function verdict(check, fault) {
	if (fault)
		printf "#   %s\nnot ", fault
	print "ok", configuration ": tshark: " check
}

BEGIN {
	split("Write,Read Request,Read Response,Send", operations, ",")
}

/^Frame [0-9]+:/ {
	frame = "frame " $2 + 0
}

# The last digit of a guest's address is its number.
/^Internet Protocol Version [46], Src: / {
	guest = substr($6, length($6) - 1, 1)
}

/^\[Malformed Packet/ {
	broken = frame " is malformed"
}

/Bad CRC32/ {
	bad_crc = frame " has a bad CRC"
}

/Good CRC32/ {
	good_crcs[guest]++
}

/^ *(Request|Reply) frame header/ {
	handshakes[guest, $1]++
}

/ = OpCode: / {
	sub(/.* = OpCode: /, "")
	sub(/ \(.*/, "")
	decoded[guest, $0]++
}

$0 == "failed" {
	broken = "tshark failed"
}

END {
	verdict("no frame is malformed", broken)
	for (guest = 1; guest <= 2; guest++) {
		missing = ""
		if (!handshakes[guest, "Request"] || !handshakes[guest, "Reply"])
			missing = " MPA"
		for (i in operations)
			if (!decoded[guest, operations[i]])
				missing = missing " " operations[i]
		verdict("guest " guest ": MPA, DDP and RDMAP are decoded", missing ? "missing:" missing : "")
		verdict("guest " guest ": CRCs are good", good_crcs[guest] ? bad_crc : "there is none")
	}
}
