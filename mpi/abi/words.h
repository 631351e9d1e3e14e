/*
 * Lets one wrapper serve every MPI. MPICH's handles are ints and Open MPI's are pointers, but the
 * 64-bit Linux calling conventions give either a whole register or stack slot, so each argument is
 * passed on as a word.
 */
#ifndef ONLOAD_MPI_WORDS_H
#define ONLOAD_MPI_WORDS_H

typedef void *word;

/* LIST_n(t, none) is `t a0, t a1, ...`, or `none` for no arguments. */
/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are types and lists */
#define LIST_0(t, none) none
#define LIST_1(t, none) t a0
#define LIST_2(t, none) LIST_1(t, ), t a1
#define LIST_3(t, none) LIST_2(t, ), t a2
#define LIST_4(t, none) LIST_3(t, ), t a3
#define LIST_5(t, none) LIST_4(t, ), t a4
#define LIST_6(t, none) LIST_5(t, ), t a5
#define LIST_7(t, none) LIST_6(t, ), t a6
#define LIST_8(t, none) LIST_7(t, ), t a7
#define LIST_9(t, none) LIST_8(t, ), t a8
#define LIST_10(t, none) LIST_9(t, ), t a9
#define LIST_11(t, none) LIST_10(t, ), t a10
#define LIST_12(t, none) LIST_11(t, ), t a11
#define LIST_13(t, none) LIST_12(t, ), t a12
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
