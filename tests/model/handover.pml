/*
 * The hand-over between a caller and the engine: prov/engine/{baton,task,engine}.c and the shm
 * link's bell. Any thread may be descheduled between any two steps, and plain stores wait in store
 * buffers. The peer makes a first contact and sends urgent frames; the caller posts and polls. Both
 * then leave for good. Since every process is this same pair, that covers both sides leaving.
 *
 * With VISITOR, a second application thread makes a control call, in place of the peer.
 *
 * Checked: one holder at a time, and that no work is left when everyone is asleep.
 * Each BREAK_ macro removes one safeguard, and the model must then fail.
 */
#ifndef CALLS
#define CALLS 2
#endif
#define FRAMES 2

#define CALLER 0
#define ENGINE 1
#define PEER 2

/* Words that are written with plain stores. */
#define INSIDE 0
#define SHARED 1
#define PUBLISHED 2
#define BELL 3
#define WORDS 4

byte memory[WORDS];
chan buffer[3] = [3] of { byte, byte };
byte pending[3 * WORDS];
byte latest[3 * WORDS];

#define LOAD(thread, word) \
	(pending[thread * WORDS + word] -> latest[thread * WORDS + word] : memory[word])

inline store(thread, word, value)
{
	atomic {
		buffer[thread]!word, value;
		pending[thread * WORDS + word]++;
		latest[thread * WORDS + word] = value
	}
}

inline fence(thread)
{
	empty(buffer[thread])
}

active proctype write_back()
{
	byte thread, word, value;
end:
	do
	:: atomic {
		if
		:: nempty(buffer[CALLER]) -> thread = CALLER
		:: nempty(buffer[ENGINE]) -> thread = ENGINE
		:: nempty(buffer[PEER]) -> thread = PEER
		fi;
		buffer[thread]?word, value;
		memory[word] = value;
		pending[thread * WORDS + word]--;
		if
		:: !pending[thread * WORDS + word] -> latest[thread * WORDS + word] = 0
		:: else
		fi;
		thread = 0; word = 0; value = 0
	}
	od
}

/* The kernel's. A system call drains its thread's store buffer. */
bool ring_queued, cm_msg_queued, timer_set;
bool listening = true;

bool mutex, awake, summoned;
byte holders, visitors;

/* Under the baton. */
bool leased, need, posted, connected;
byte consumed;

bool caller_left, peer_left;

inline hold()
{
	atomic { holders++; assert(holders == 1) }
}

inline set_timer(thread, value)
{
	atomic { fence(thread); timer_set = value }
}

inline service(thread)
{
	fence(thread);
	if
	:: atomic { cm_msg_queued -> cm_msg_queued = false; connected = true }
	:: atomic { ring_queued -> ring_queued = false; memory[BELL] = 0 }
	:: else
	fi
}

inline arm(thread)
{
	store(thread, BELL, 1);
#ifndef BREAK_ARM_FENCE
	fence(thread)
#endif
}

/* It is bounded: here, to one frame. */
inline pass(thread)
{
	atomic {
		worked = posted || consumed != LOAD(thread, PUBLISHED);
		consumed = consumed + (consumed != LOAD(thread, PUBLISHED));
		posted = false
	}
}

inline renew_lease()
{
	if
	:: awake
	:: leased /* it has long enough to run */
	:: !awake -> leased = true; set_timer(CALLER, true)
	fi
}

inline end_lease()
{
	service(CALLER);
	arm(CALLER);
	pass(CALLER);
	if
#ifndef BREAK_QUIET_FIRST
	:: worked -> renew_lease()
#endif
	:: else ->
#ifndef BREAK_CANCEL_FIRST
		set_timer(CALLER, false);
#endif
		atomic { leased = false; need = false; summoned = false };
		atomic { fence(CALLER); listening = true };
#ifdef BREAK_CANCEL_FIRST
		set_timer(CALLER, false)
#endif
	fi
}

inline tick()
{
	need = false;
	if
	:: awake
	:: else ->
		if
		:: summoned -> summoned = false; leased = false; renew_lease()
		:: renew_lease()
		:: leased -> end_lease()
		:: !leased
		fi;
		if
#ifdef BREAK_BIAS_UNDER_MUTEX
		:: store(CALLER, SHARED, 0)
#elif defined(BREAK_VISIT_PINS)
		:: !biased -> store(CALLER, SHARED, 0)
#else
		:: !biased && !visitors -> store(CALLER, SHARED, 0)
#endif
		:: skip
		fi
	fi;
	if
	:: leased || awake -> service(CALLER)
	:: skip
	fi
}

active proctype caller()
{
	byte calls;
	bool biased, worked;

	do
	:: calls < CALLS ->
		calls++;
		if
		:: LOAD(CALLER, SHARED)
		:: else ->
			store(CALLER, INSIDE, 1);
			if
			:: LOAD(CALLER, SHARED) -> store(CALLER, INSIDE, 0)
			:: else -> biased = true
			fi
		fi;
		if
		:: biased
		:: else -> atomic { empty(buffer[CALLER]) && !mutex -> mutex = true }
		fi;
		hold();
		if
		:: posted = true;
			if
			:: need
			:: else ->
				need = true;
				if
				:: store(CALLER, SHARED, 1)
				:: skip
				fi;
				renew_lease()
			fi
		:: pass(CALLER)
		:: pass(CALLER); tick()
		fi;
		atomic { holders--; worked = false };
		if
		:: biased -> store(CALLER, INSIDE, 0); biased = false
		:: else -> atomic { fence(CALLER); mutex = false }
		fi
	:: break
	od;
	caller_left = true
}

active proctype engine()
{
	bool worked;

end:
	if
	:: atomic { listening && (ring_queued || cm_msg_queued) -> listening = false }
	:: atomic { timer_set -> timer_set = false }
	fi;
	awake = true;

attend:
	if
	:: !caller_left -> goto leave_to_caller /* it seems to be polling */
	:: atomic { !mutex -> mutex = true }
	:: mutex -> goto leave_to_caller
	fi;
	if
	:: memory[SHARED]
	:: else ->
		memory[SHARED] = 1;
#ifndef BREAK_MEMBARRIER
		fence(CALLER)
#endif
	fi;
	if
	:: memory[INSIDE] -> mutex = false; goto leave_to_caller
	:: else -> hold()
	fi;
	service(ENGINE);
	arm(ENGINE);
	pass(ENGINE);
	if
	:: worked -> atomic { fence(ENGINE); holders--; worked = false; mutex = false }; goto attend
	:: else
	fi;
	if
	:: leased -> set_timer(ENGINE, false)
	:: skip
	fi;
	atomic { leased = false; need = false; summoned = false };
	awake = false;
	atomic { fence(ENGINE); listening = true };
	atomic { holders--; mutex = false };
	goto end;

leave_to_caller:
	awake = false;
#ifndef BREAK_RETRY
	timer_set = true;
#endif
	summoned = true;
	goto end
}

#ifdef VISITOR
/* It takes the baton twice, as a call that waits for something does. */
active proctype visitor()
{
	byte turns;

	atomic { !mutex -> mutex = true };
	visitors++;
	if
	:: memory[SHARED]
	:: else ->
		memory[SHARED] = 1;
#ifndef BREAK_VISIT_MEMBARRIER
		fence(CALLER)
#endif
	fi;
	mutex = false;
#ifndef BREAK_VISIT_WAITS
	!memory[INSIDE];
#endif
	do
	:: turns < 2 ->
		turns++;
		assert(memory[SHARED]); /* so ol_baton_take does not try the bias */
		atomic { !mutex -> mutex = true };
		hold();
		atomic { holders--; mutex = false }
	:: else -> break
	od;
	visitors--;
	peer_left = true
}
#else
active proctype peer()
{
	byte sent;

	cm_msg_queued = true;
	connected;
	do
	:: sent < FRAMES ->
		sent++;
		store(PEER, PUBLISHED, sent);
#ifndef BREAK_SEND_FENCE
		fence(PEER);
#endif
		if
		:: memory[BELL] -> atomic { fence(PEER); ring_queued = true }
		:: else
		fi
	:: break
	od;
	peer_left = true
}
#endif

active proctype everyone_asleep()
{
	timeout;
	assert(caller_left && peer_left && !posted && consumed == memory[PUBLISHED])
}
