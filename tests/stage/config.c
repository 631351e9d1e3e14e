/* From the text of FI_ONLOAD_PIPELINE to the stages that a link gets, and what they cost. */
#include <stdio.h>

#include "stage/assembly.h"
#include "tests/stage/unit.h"

#define RC (OL_IN_ORDER & ~OL_PACED)

static struct ol_pipeline_config make(const char *text)
{
	struct ol_pipeline_config config;
	struct ol_reason reason;

	if (ol_pipeline_config_make(&config, text, OL_IN_ORDER, OL_DATAGRAM, &reason))
		fail_msg("%s: %s", text, reason.text);
	return config;
}

static void each_link_gets_what_it_lacks(void **state)
{
	static const struct {
		const char *text;
		unsigned gives;
		unsigned frame_max;
		const char *stages;
		unsigned header_bytes;
		bool specialised;
	} cases[] = {
		{"", OL_IN_ORDER, 8448, "", 0, true},
		{"  ", RC, 8448, " replay window", 4, true},
		{"datagram", OL_INTACT, 1464, "", 0, true},
		{"datagram", 0, 1464, " checksum", 4, false},
		{"at-least-once", OL_INTACT, 65000, " sequence window resend", 16, true},
		{"Exactly-Once", OL_INTACT, 1464, " segment dedup sequence window resend", 20,
		 true},
		{"ordered", OL_INTACT, 8964, " replay reorder dedup sequence window resend", 16,
		 true},
		{"ordered", OL_INTACT, OL_FRAME_MIN + 12,
		 " replay segment reorder dedup sequence window resend", 20, true},
		{"ordered, checksum()", OL_IN_ORDER, 8448, " checksum", 4, false},
		{"window", OL_INTACT, 1464, " sequence window resend", 16, true},
		{"ordered,resend", OL_IN_ORDER, 8448, " reorder dedup sequence resend", 16, false},
		{"exactly-once,fault(damage=1%)", OL_IN_ORDER, 8448,
		 " dedup sequence window resend checksum fault", 20, false},
	};

	for (size_t i = 0; i < ol_count_of(cases); i++) {
		const struct ol_pipeline_config config = make(cases[i].text);
		struct ol_pipe_description description;
		char names[128] = "";
		size_t own_bytes = 0;

		ol_pipe_describe(&config, cases[i].gives, cases[i].frame_max, &description);
		for (unsigned n = 0, used = 0; n < description.stage_count; n++) {
			used += snprintf(names + used, sizeof(names) - used, " %s",
					 description.stages[n].name);
			own_bytes += description.stages[n].peer_bytes;
		}
		assert_string_equal(names, cases[i].stages);
		assert_int_equal(description.header_bytes, cases[i].header_bytes);
		assert_int_equal(description.specialised, cases[i].specialised);
		/* A stage that is left out has no share in it. */
		assert_int_equal(description.peer_bytes,
				 *names ? sizeof(struct ol_pipe) + own_bytes : 0);
		assert_in_range(description.peer_bytes, 0, 488);
	}
}

static void values_are_read_as_people_type_them(void **state)
{
	const struct ol_pipeline_config config =
		make(" ORDERED , Fault ( loss = 2.5 %, delay=0.25, hold=2ms,seed=0x10 ) ,"
		     "window(bytes=64 KiB, frames=300)");
	const uint32_t fault[] = {25000, 0, 250000, 0, 2 * OL_MS, 16};

	assert_memory_equal(config.values[__builtin_ctz(OL_FAULT)], fault, sizeof(fault));
	assert_int_equal(config.values[__builtin_ctz(OL_WINDOW)][1], 65536);
	assert_int_equal(ol_pipeline_wire_frames(&config.wire), 300);
	assert_int_equal(config.wire.stages, OL_FAULT | OL_WINDOW);
}

static void a_bad_list_is_refused_with_its_reason(void **state)
{
	static const char *const cases[][2] = {
		{"exactly-once", "promises ordered delivery, which also needs reorder;"},
		{"fault(loss=1%)", "start the list with \"ordered\""},
		{"sequence,resend,dedup,reorder", "also needs window;"},
		{"resend", "resend also needs sequence"},
		{"orderd", "\"orderd\" is neither an assembly (datagram, at-least-once"},
		{"ordered,", "\"\" is neither"},
		{"ordered,datagram", "second assembly"},
		{"ordered(frames=3)", "takes no parameters"},
		{"ordered,fault(loss=5)", "from 0% to 100%, not \"5\""},
		{"ordered,fault(loss=-1%)", "not \"-1%\""},
		{"ordered,fault(loss=0.00000001)", "not \"0.00000001\""},
		{"ordered,fault(loss)", "fault(loss) takes a value"},
		{"ordered,fault(los=1%)", "no parameter \"los\"; it has loss, duplicate"},
		{"ordered,dedup(x=1)", "it has none"},
		{"ordered,fault(loss=1%", "\")\" is missing after fault"},
		{"ordered,fault(loss=1%)checksum", "a comma is missing before \"checksum\""},
		{"ordered,window(frames=513)", "from 2 to 512"},
		{"ordered,resend(min=5)", "from 100us to 4000000us"},
	};
	char too_long[OL_PIPELINE_TEXT_MAX + 1];
	struct ol_pipeline_config config;
	struct ol_reason reason;

	for (size_t i = 0; i < ol_count_of(cases); i++) {
		assert_int_equal(ol_pipeline_config_make(&config, cases[i][0], OL_IN_ORDER,
							 OL_IN_ORDER, &reason),
				 -FI_EINVAL);
		if (!strstr(reason.text, cases[i][1]) || !strstr(reason.text, "FI_ONLOAD_PIPELINE"))
			fail_msg("%s: %s", cases[i][0], reason.text);
	}
	snprintf(too_long, sizeof(too_long), "%-*s", OL_PIPELINE_TEXT_MAX, "ordered");
	assert_int_equal(
		ol_pipeline_config_make(&config, too_long, OL_IN_ORDER, OL_IN_ORDER, &reason),
		-FI_EINVAL);
}

static void terms_from_a_peer_are_checked(void **state)
{
	static const struct ol_pipeline_wire bad[] = {{.needs = 1 << 9},
						      {.stages = 1 << 15},
						      {.parameters = {1, 0}},
						      {.parameters = {1, 2}}};
	const struct ol_pipeline_config ours = make("exactly-once");
	const struct ol_pipeline_config theirs = make("ordered,checksum,window(frames=512)");
	struct ol_reason reason;

	assert_int_equal(ol_pipeline_config_agree(&ours, &theirs.wire, &reason), 0);
	assert_int_equal(ol_assembly_derive(&ours.wire, &theirs.wire, OL_INTACT, 1464),
			 ol_assembly_derive(&theirs.wire, &theirs.wire, OL_INTACT, 1464));
	for (size_t i = 0; i < ol_count_of(bad); i++)
		assert_int_equal(ol_pipeline_config_agree(&ours, &bad[i], &reason), -FI_EINVAL);
}

static void the_table_is_sound(void **state)
{
	unsigned bits = 0;

	ol_for_each_stage(stage) {
		assert_int_equal(__builtin_popcount(stage->bit & ~bits), 1);
		assert_in_range(__builtin_ctz(stage->bit), 0, OL_STAGES_MAX - 1);
		assert_int_equal(stage->header_bytes % 4, 0);
		bits |= stage->bit;
	}
	assert_in_range(ol_assembly_header_bytes(bits), 0, OL_HEADERS_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_link_gets_what_it_lacks),
		cmocka_unit_test(values_are_read_as_people_type_them),
		cmocka_unit_test(a_bad_list_is_refused_with_its_reason),
		cmocka_unit_test(terms_from_a_peer_are_checked),
		cmocka_unit_test(the_table_is_sound),
	};

	return cmocka_run_group_tests_name("recipes", tests, NULL, NULL);
}
