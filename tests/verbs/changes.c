#include "tests/verbs/changes.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/api/support/test.h"

#define PART (CHANGE_SIZE / 4)
#define MARGIN ((size_t)1 << 30) /* more than an allocator or a sanitizer maps at once */

static char *map_at(char *address, size_t length, int flags, int fd)
{
	char *memory = mmap(address, length, PROT_READ | PROT_WRITE, flags, fd, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}

char *map_pages(size_t length)
{
	return map_at(NULL, length, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

/* The kernel fills a gap from one of its ends, so the middle of a wide one is left alone. */
char *map_apart(size_t length)
{
	char *gap = (char *)syscall(SYS_mmap, NULL, length + 2 * MARGIN, PROT_NONE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	assert_true(gap != MAP_FAILED);
	char *memory = map_at(gap + MARGIN, length, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
	assert_int_equal(syscall(SYS_munmap, gap, MARGIN), 0);
	assert_int_equal(syscall(SYS_munmap, memory + length, MARGIN), 0);
	return memory;
}

/* Any thread may map something while the hole is open, so this one always does. */
static void fill_hole(char *hole, size_t length)
{
	char *stranger = map_pages(length);

	map_at(hole, length, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
	assert_int_equal(munmap(stranger, length), 0);
}

static char *obtain_mapping(void)
{
	return map_apart(CHANGE_SIZE);
}

static void unmap(char *memory)
{
	assert_int_equal(munmap(memory, CHANGE_SIZE), 0);
}

static void map_over(char *memory)
{
	map_at(memory, CHANGE_SIZE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
}

static void unmap_and_map(char *memory)
{
	unmap(memory);
	fill_hole(memory, CHANGE_SIZE);
}

static void unmap_part_raw(char *memory)
{
	assert_int_equal(syscall(SYS_munmap, memory + PART, PART), 0);
	fill_hole(memory + PART, PART);
}

static void move(char *from, char *to)
{
	assert_int_equal(syscall(SYS_mremap, from, CHANGE_SIZE, CHANGE_SIZE,
				 MREMAP_MAYMOVE | MREMAP_FIXED, to),
			 to);
}

static void move_away(char *memory)
{
	char *elsewhere = obtain_mapping();

	move(memory, elsewhere);
	fill_hole(memory, CHANGE_SIZE);
	unmap(elsewhere);
}

static void move_onto(char *memory)
{
	move(obtain_mapping(), memory);
}

static void discard(char *memory)
{
	assert_int_equal(madvise(memory, CHANGE_SIZE, MADV_DONTNEED), 0);
}

static void discard_part_raw(char *memory)
{
	assert_int_equal(syscall(SYS_madvise, memory + 3 * PART, PART, MADV_DONTNEED), 0);
}

static char *heap_top;

/* The allocator gets room to spare first, so that it puts nothing above this memory. */
static char *obtain_heap(void)
{
	static void *volatile cq_credits[64];

	mallopt(M_TRIM_THRESHOLD, -1);
	for (size_t i = 0; i < COUNT(cq_credits); i++)
		cq_credits[i] = malloc(PART);
	for (size_t i = 0; i < COUNT(cq_credits); i++)
		free(cq_credits[i]);
	heap_top = sbrk(CHANGE_SIZE + PART);
	return heap_top + -(uintptr_t)heap_top % PART;
}

static void shrink_heap(char *memory)
{
	assert_ptr_equal(sbrk(0), heap_top + CHANGE_SIZE + PART);
	assert_int_equal(syscall(SYS_brk, heap_top), heap_top);
	assert_int_equal(brk(heap_top + CHANGE_SIZE + PART), 0);
}

/* The allocator may have moved the break further by now, so the memory stays. */
static void keep(char *memory)
{
}

static int file;

static char *obtain_file(void)
{
	file = memfd_create("changes", 0);
	assert_int_equal(ftruncate(file, CHANGE_SIZE), 0);
	return map_at(NULL, CHANGE_SIZE, MAP_SHARED, file);
}

/* This makes no event, so such memory must never have been cached. */
static void truncate_file(char *memory)
{
	assert_int_equal(ftruncate(file, 0) || ftruncate(file, CHANGE_SIZE), 0);
	close(file);
}

const struct change changes[] = {
	{"munmap", obtain_mapping, unmap_and_map, unmap},
	{"raw munmap of a part", obtain_mapping, unmap_part_raw, unmap},
	{"mmap over it", obtain_mapping, map_over, unmap},
	{"mremap away", obtain_mapping, move_away, unmap},
	{"mremap onto it", obtain_mapping, move_onto, unmap},
	{"madvise", obtain_mapping, discard, unmap},
	{"raw madvise of a part", obtain_mapping, discard_part_raw, unmap},
	{"brk", obtain_heap, shrink_heap, keep},
	{"truncation of its file", obtain_file, truncate_file, unmap},
};

const size_t change_count = COUNT(changes);
