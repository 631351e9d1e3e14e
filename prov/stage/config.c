/* Reads a list such as "ordered, window(frames=32), fault(loss=5%, seed=7)". */
#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "base/parse.h"
#include "stage/assembly.h"
#include "stage/pipe.h"

/* Names joined by commas, for a message. */
struct names {
	char text[128];
};

static void add_name(struct names *names, const char *name)
{
	const size_t used = strlen(names->text);

	snprintf(names->text + used, sizeof(names->text) - used, "%s%s", used ? ", " : "", name);
}

static struct names names_of(unsigned stages)
{
	struct names names = {""};

	ol_for_each_stage(stage)
		if (stages & stage->bit)
			add_name(&names, stage->name);
	return names;
}

/* "5%", "0.5 %" or "0.05". */
static bool parse_chance(const char *text, uint64_t *chance)
{
	uint64_t digits = 0;
	uint64_t scale = 1;
	unsigned count = 0;
	bool fraction = false;

	for (; isdigit((unsigned char)*text) || (*text == '.' && !fraction); text++) {
		if (*text == '.') {
			fraction = true;
			continue;
		}
		if (++count > 12)
			return false;
		digits = 10 * digits + (*text - '0');
		scale *= fraction ? 10 : 1;
	}
	text += strspn(text, " \t");
	if (*text == '%') {
		scale *= 100;
		text++;
	}
	*chance = digits * OL_CERTAIN / scale;
	return count && !*text && (*chance || !digits);
}

static bool parse_value(const struct ol_parameter *parameter, const char *text, uint64_t *value)
{
	switch (parameter->kind) {
	case OL_PARAMETER_SIZE:
		return ol_parse_size(text, value);
	case OL_PARAMETER_DURATION:
		return ol_parse_duration(text, value);
	case OL_PARAMETER_CHANCE:
		return parse_chance(text, value);
	default:
		return ol_parse_number(text, UINT32_MAX, value);
	}
}

static int refuse_value(const struct ol_stage *stage, const struct ol_parameter *parameter,
			const char *text, struct ol_reason *reason)
{
	static const struct {
		const char *unit;
		uint32_t size;
	} units[] = {
		[OL_PARAMETER_NUMBER] = {"", 1},
		[OL_PARAMETER_SIZE] = {" bytes", 1},
		[OL_PARAMETER_DURATION] = {"us", OL_US},
		[OL_PARAMETER_CHANCE] = {"%", OL_CERTAIN / 100},
	};
	const char *unit = units[parameter->kind].unit;
	const uint32_t size = units[parameter->kind].size;

	return ol_explain(reason, FI_EINVAL, "%s(%s) takes a value from %u%s to %u%s, not \"%s\"",
			  stage->name, parameter->name, parameter->least / size, unit,
			  parameter->most / size, unit, text);
}

static int read_parameter(struct ol_pipeline_config *config, const struct ol_stage *stage,
			  char *text, struct ol_reason *reason)
{
	const char *name = ol_trim(strsep(&text, "="));
	const char *given = text ? ol_trim(text) : "";
	struct names known = {""};
	uint64_t value;

	for (unsigned i = 0; i < OL_STAGE_PARAMETERS && stage->parameters[i].name; i++) {
		const struct ol_parameter *parameter = &stage->parameters[i];

		add_name(&known, parameter->name);
		if (strcasecmp(name, parameter->name) != 0)
			continue;
		if (!parse_value(parameter, given, &value) || value < parameter->least ||
		    value > parameter->most)
			return refuse_value(stage, parameter, given, reason);
		config->values[__builtin_ctz(stage->bit)][i] = value;
		if (value)
			config->wire.stages |= parameter->brings;
		if (parameter->agreed)
			memcpy(config->wire.parameters, &value, sizeof(uint16_t));
		return 0;
	}
	return ol_explain(reason, FI_EINVAL, "%s has no parameter \"%s\"; it has %s", stage->name,
			  name, *known.text ? known.text : "none");
}

/* `parameters` is NULL if the name came without parentheses. */
static int read_item(struct ol_pipeline_config *config, const char *name, char *parameters,
		     struct ol_reason *reason)
{
	struct names assemblies = {""};

	for (const struct ol_assembly *at = ol_assemblies; at < ol_assemblies + OL_ASSEMBLIES;
	     at++) {
		add_name(&assemblies, at->name);
		if (strcasecmp(name, at->name) != 0)
			continue;
		if (parameters)
			return ol_explain(reason, FI_EINVAL,
					  "%s takes no parameters; give them to a stage after it",
					  at->name);
		if (config->wire.needs)
			return ol_explain(reason, FI_EINVAL, "%s is a second assembly", at->name);
		config->wire.needs = at->gives;
		return 0;
	}
	ol_for_each_stage(stage) {
		int error = 0;

		if (strcasecmp(name, stage->name) != 0)
			continue;
		if (stage->bit == OL_REPLAY)
			return ol_explain(reason, FI_EINVAL,
					  "replay is not named; it comes with \"ordered\"");
		config->wire.stages |= stage->bit;
		while (!error && parameters && *ol_trim(parameters))
			error = read_parameter(config, stage, strsep(&parameters, ","), reason);
		return error;
	}
	return ol_explain(reason, FI_EINVAL,
			  "\"%.40s\" is neither an assembly (%s) nor a stage (%s)", name,
			  assemblies.text, names_of(~OL_REPLAY).text);
}

static int read_list(struct ol_pipeline_config *config, char *text, struct ol_reason *reason)
{
	int error = 0;

	while (text && !error) {
		char *name = text;
		char *parameters = NULL;

		text += strcspn(text, ",(");
		if (*text == '(') {
			*text++ = '\0';
			parameters = strsep(&text, ")");
			if (!text)
				return ol_explain(reason, FI_EINVAL, "\")\" is missing after %s",
						  name);
		}
		char *rest = strsep(&text, ",");
		if (*ol_trim(rest))
			return ol_explain(reason, FI_EINVAL, "a comma is missing before \"%s\"",
					  ol_trim(rest));
		error = read_item(config, ol_trim(name), parameters, reason);
	}
	return error;
}

/* A list must be enough by itself, since the endpoint may meet any link. */
static int check_list(struct ol_pipeline_wire *wire, unsigned least, struct ol_reason *reason)
{
	const unsigned present = wire->stages | ol_assembly_giving(wire->needs);
	const struct ol_assembly *enough = ol_assemblies;

	ol_for_each_stage(stage)
		if (present & stage->bit && stage->needs & ~present)
			return ol_explain(reason, FI_EINVAL, "%s also needs %s", stage->name,
					  names_of(stage->needs & ~present).text);
	wire->needs = ol_assembly_gives(present, OL_INTACT);
	if (!(least & ~wire->needs))
		return 0;
	while (least & ~enough->gives && enough < ol_assemblies + OL_ASSEMBLIES - 1)
		enough++;
	return ol_explain(reason, FI_EINVAL,
			  "this endpoint promises %s delivery, which also needs %s; add those, or "
			  "start the list with \"%s\"",
			  enough->name,
			  names_of(ol_assembly_giving(least & ~wire->needs) & ~present).text,
			  enough->name);
}

int ol_pipeline_config_make(struct ol_pipeline_config *config, const char *text, unsigned usual,
			    unsigned least, struct ol_reason *reason)
{
	char copy[OL_PIPELINE_TEXT_MAX];
	struct ol_reason cause;

	*config = (struct ol_pipeline_config){0};
	ol_for_each_stage(stage)
		for (unsigned i = 0; i < OL_STAGE_PARAMETERS; i++)
			config->values[__builtin_ctz(stage->bit)][i] = stage->parameters[i].usual;
	if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy))
		return ol_explain(reason, FI_EINVAL,
				  "FI_ONLOAD_PIPELINE is longer than %zu characters",
				  sizeof(copy) - 1);
	if (!*ol_trim(copy)) {
		config->wire.needs = usual;
		return 0;
	}
	if (read_list(config, copy, &cause) || check_list(&config->wire, least, &cause))
		return ol_explain(reason, FI_EINVAL, "FI_ONLOAD_PIPELINE=%.48s: %s", text,
				  cause.text);
	return 0;
}

int ol_pipeline_config_agree(const struct ol_pipeline_config *config,
			     const struct ol_pipeline_wire *theirs, struct ol_reason *reason)
{
	const unsigned frames = ol_pipeline_wire_frames(theirs);
	unsigned unknown = theirs->stages;

	ol_for_each_stage(stage)
		unknown &= ~stage->bit | OL_REPLAY;
	if (unknown || theirs->needs & ~OL_IN_ORDER)
		return ol_explain(reason, FI_EINVAL,
				  "the peer asks for stages (%#x) or guarantees (%#x) that this "
				  "version lacks; use the same version at both ends",
				  unknown, theirs->needs & ~OL_IN_ORDER);
	if (frames && (frames < OL_FRAMES_LEAST || frames > OL_IN_FLIGHT_MAX))
		return ol_explain(reason, FI_EINVAL,
				  "the peer asks for a window of %u frames, outside %d to %d",
				  frames, OL_FRAMES_LEAST, OL_IN_FLIGHT_MAX);
	return 0;
}
