/* Exposed buffers by name, in a list that peers read. */
#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "site.h"

static int register_memory(struct lw_site *site, void *buffer, size_t size, int flags,
			   struct fid_mr **region, struct lw_place *place)
{
	const uint64_t access = FI_REMOTE_READ | (flags & LWRDMA_READ_ONLY ? 0 : FI_REMOTE_WRITE);
	const int result =
		fi_mr_reg(site->domain, buffer, size, access, 0, ++site->next_key, 0, region, NULL);

	if (result)
		return lw_fail_system(result, "register memory");
	*place = (struct lw_place){site->virtual_addresses ? (uintptr_t)buffer : 0,
				   fi_mr_key(*region)};
	return 0;
}

int lw_directory_open(struct lw_directory *directory, struct lw_site *site)
{
	struct lw_listings *const listings = &directory->listings;

	if (getrandom(&listings->proof, sizeof(listings->proof), 0) < 0)
		return lw_fail_system(-errno, "get a random number");
	return register_memory(site, listings, sizeof(*listings), LWRDMA_READ_ONLY,
			       &directory->registration, &directory->place);
}

/* FNV-1a. */
static uint64_t sum_of(const struct lw_listing *listing)
{
	const uint8_t *const bytes = (const uint8_t *)listing;
	uint64_t sum = 0xcbf29ce484222325;

	for (size_t i = 0; i < offsetof(struct lw_listing, sum); i++)
		sum = (sum ^ bytes[i]) * 0x100000001b3;
	return sum;
}

const struct lw_listing *lw_listings_find(const struct lw_listings *listings, const char *name)
{
	for (const struct lw_listing *at = listings->at; at < listings->at + LW_NAMES_MAX; at++)
		if (!strncmp(at->name, name, sizeof(at->name)) && at->sum == sum_of(at))
			return at;
	return NULL;
}

/* A peer may read the listing while it changes. It then finds a wrong sum, and ignores it. */
__attribute__((no_sanitize("thread"))) static void publish(struct lw_listing *listing,
							   const struct lw_listing *value)
{
	for (size_t i = 0; i < sizeof(*listing); i++)
		((volatile uint8_t *)listing)[i] = ((const uint8_t *)value)[i];
}

int lw_directory_add(struct lw_directory *directory, struct lw_site *site, const char *name,
		     void *buffer, size_t size, int flags)
{
	struct lw_listing listing = {
		.size = size, .flags = flags, .misalignment = (uintptr_t)buffer % sizeof(uint64_t)};
	size_t index = 0;

	if (lw_listings_find(&directory->listings, name))
		return lw_fail(LWRDMA_EINUSE, "\"%s\" is already exposed", name);
	while (index < LW_NAMES_MAX && directory->listings.at[index].name[0])
		index++;
	if (index == LW_NAMES_MAX)
		return lw_fail(LWRDMA_ELIMIT, "a handle exposes at most %d names", LW_NAMES_MAX);
	const int error = size ? register_memory(site, buffer, size, flags,
						 &directory->regions[index], &listing.place)
			       : 0;

	if (error)
		return error;
	memcpy(listing.name, name, strlen(name) + 1);
	listing.sum = sum_of(&listing);
	publish(&directory->listings.at[index], &listing);
	return 0;
}

/* The provider ends all access before fi_close() returns. */
static void remove_at(struct lw_directory *directory, size_t index)
{
	publish(&directory->listings.at[index], &(struct lw_listing){0});
	if (directory->regions[index])
		fi_close(&directory->regions[index]->fid);
	directory->regions[index] = NULL;
}

int lw_directory_remove(struct lw_directory *directory, const char *name)
{
	const struct lw_listing *const listing = lw_listings_find(&directory->listings, name);

	if (!listing)
		return lw_fail(LWRDMA_ENAME, "this handle does not expose \"%s\"", name);
	remove_at(directory, listing - directory->listings.at);
	return 0;
}

void lw_directory_clear(struct lw_directory *directory)
{
	for (size_t index = 0; index < LW_NAMES_MAX; index++)
		if (directory->listings.at[index].name[0])
			remove_at(directory, index);
}

void lw_directory_close(struct lw_directory *directory)
{
	lw_directory_clear(directory);
	if (directory->registration)
		fi_close(&directory->registration->fid);
}
