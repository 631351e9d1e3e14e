# Turns the output of `runfabtests.sh -vvv` into TAP lines and counts. A test that did not run is a
# failure here, because runfabtests.sh reports none for a provider that never loads.

function finish_test() {
	if (result == "Excluded") {
		excluded++
	} else if (result ~ /^Pass/ && !(name ~ /^fi_ubertest/ && (unmet || result ~ /\[0?\//))) {
		passed++
		print "ok - " name " over " link substr(result, 5)
	} else if (name != "") {
		if (result == "Notrun" || result ~ /^Pass/)
			not_run++
		else
			failed++
		printf "not ok - %s over %s: %s\n", name, link, result
		for (line = lines > 60 ? lines - 60 : 0; line < lines; line++)
			print "# " output[line]
	}
	fflush()
	name = result = ""
	lines = unmet = 0
}

/^- name:/ {
	finish_test()
	name = $0
	gsub(/^- name: *| -p "onload"/, "", name)
	next
}

/^  result:/ {
	result = substr($0, 11)
	next
}

# Combinations that fi_ubertest could not run, or whose data was wrong, in a run that "passed".
/^ *(ENODATA|EIO) *: [1-9]/ { unmet = 1 }

/^# Total Pass/ { complete = 1 }

!/^# / { output[lines++] = $0 }

END {
	finish_test()
	if (!complete || !passed)
		print "not ok - the " set " set over " link (complete ? " passed no test" : " did not finish")
	printf "# %s over %s: %d passed, %d failed, %d not run, %d excluded\n", set, link, passed,
	       failed, not_run, excluded
	exit !complete || !passed || failed || not_run
}
