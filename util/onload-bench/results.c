#include "results.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "support.h"

const char *status_name(enum status status)
{
	static const char *const names[] = {[STATUS_OK] = "ok",
					    [STATUS_UNSUPPORTED] = "unsupported",
					    [STATUS_STALLED] = "stalled",
					    [STATUS_FAILED] = "failed",
					    [STATUS_HUNG] = "hung"};

	return names[status];
}

void entry_add(struct entry *entry, const struct note *result)
{
	entry->status = result->status;
	memcpy(entry->text, result->text, sizeof(entry->text));
	if (result->status != STATUS_OK)
		return;
	for (size_t figure = 0; figure < FIGURES_MAX; figure++)
		entry->samples[figure][entry->rounds] = result->figures[figure];
	entry->rounds++;
}

struct summary entry_summary(const struct entry *entry, size_t figure)
{
	double sorted[ROUNDS_MAX];
	struct summary summary;

	memcpy(sorted, entry->samples[figure], sizeof(sorted));
	summary.median = median(sorted, entry->rounds);
	summary.low = sorted[0];
	summary.high = sorted[entry->rounds - 1];
	summary.spread =
		summary.median > 0 ? 100 * (summary.high - summary.low) / summary.median : 0;
	return summary;
}

struct comparison point_compare(const struct point *point, size_t figure)
{
	const bool higher = point->measure->figures[figure].better == HIGHER;
	const struct entry *best_other = NULL;
	double best = 0;

	for (size_t i = 1; i < point->entry_count; i++) {
		if (point->entries[i].status != STATUS_OK)
			continue;
		const double other = entry_summary(&point->entries[i], figure).median;

		if (!best_other || (higher ? other > best : other < best)) {
			best_other = &point->entries[i];
			best = other;
		}
	}
	if (point->entries[0].status != STATUS_OK || best <= 0)
		return (struct comparison){0};
	return (struct comparison){best_other, entry_summary(point->entries, figure).median / best};
}

struct short_text point_value_text(const struct point *point)
{
	static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
	struct short_text result = {""};
	size_t value = point->value;
	size_t unit = 0;

	if (point->measure->parameter == PARAMETER_ENTRIES)
		snprintf(result.text, sizeof(result.text), "%zu", value);
	if (point->measure->parameter != PARAMETER_BYTES)
		return result;
	for (; value && value % OL_KIB == 0 && unit + 1 < ol_count_of(units); unit++)
		value /= OL_KIB;
	snprintf(result.text, sizeof(result.text), "%zu %s", value, units[unit]);
	return result;
}

struct short_text figure_text(double figure)
{
	struct short_text result;

	if (fabs(figure) >= 999.5)
		snprintf(result.text, sizeof(result.text), "%.0f", figure);
	else
		snprintf(result.text, sizeof(result.text), "%.3g", figure);
	return result;
}
