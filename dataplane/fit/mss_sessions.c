#include "fit/mss_sessions.h"

#include <nmmintrin.h>

#include <rte_malloc.h>
#include <rte_random.h>

#include "base/clock.h"
#include "base/failure.h"

enum { BRIEF_MS = 120 * 1000, ESTABLISHED_MS = 5 * 24 * 3600 * 1000, RENEWAL_MS = 1000, EXPIRY_STEP = 1024 };

/* The table is set-associative. A session lies in one of WAYS places, whose tags fill one cache line. */
enum { PLACES = 2 * MSS_SESSION_MAX, WAYS = 32 };
enum { FREE, BEING_WRITTEN, FIRST_TAG };

_Atomic unsigned mss_session_count;
_Atomic uint32_t mss_sessions_by_hosts[UINT16_MAX + 1];

static _Atomic uint16_t *tags;
static struct mss_session *sessions;
static uint64_t multiplier;

int mss_sessions_init(void)
{
    tags = rte_calloc("flows", PLACES, sizeof(*tags), 0);
    sessions = rte_calloc("flows", PLACES, sizeof(*sessions), 0);
    multiplier = rte_rand() | 1;
    return tags && sessions ? 0 : FAIL("no hugepage memory is left");
}

struct search {
    struct mss_session_key key;
    unsigned first;
    uint16_t tag;
};

static __rte_always_inline struct search search_for(const struct vrf *vrf, const struct headers *headers,
                                                    enum mss_direction direction)
{
    uint64_t source = headers->tcp->src_port, destination = headers->tcp->dst_port;
    struct mss_session_key key =
        direction == TO_PEER
            ? (struct mss_session_key){headers->source, headers->destination, vrf, source << 16 | destination}
            : (struct mss_session_key){headers->destination, headers->source, vrf,
                                       destination << 16 | source};
    const uint64_t parts[] = {key.host.halves[0], key.host.halves[1], key.peer.halves[0], key.peer.halves[1],
                              key.ports};
    uint64_t hash = vrf->number;

    for (size_t i = 0; i < RTE_DIM(parts); i++)
        hash = _mm_crc32_u64(hash, parts[i]);
    hash *= multiplier;

    return (struct search){key, (hash >> 48) % (PLACES / WAYS) * WAYS,
                           RTE_MAX((uint16_t)(hash >> 32), (uint16_t)FIRST_TAG)};
}

struct mss_session *mss_session_find(const struct vrf *vrf, const struct headers *headers,
                                     enum mss_direction direction)
{
    struct search search = search_for(vrf, headers, direction);

    /* The acquire load pairs with the store in mss_session_add(), which publishes the key. */
    for (unsigned place = search.first; place < search.first + WAYS; place++)
        if (atomic_load_explicit(&tags[place], memory_order_acquire) == search.tag &&
            memcmp(&sessions[place].key, &search.key, sizeof(search.key)) == 0)
            return &sessions[place];
    return NULL;
}

struct mss_session *mss_session_add(const struct vrf *vrf, const struct headers *headers,
                                    enum mss_direction direction)
{
    struct search search = search_for(vrf, headers, direction);

    for (unsigned place = search.first; place < search.first + WAYS && mss_session_count < MSS_SESSION_MAX;
         place++) {
        if (tags[place] != FREE ||
            !atomic_compare_exchange_strong(&tags[place], &(uint16_t){FREE}, BEING_WRITTEN))
            continue;
        sessions[place] =
            (struct mss_session){.key = search.key, .expires_at = worker_now + milliseconds(BRIEF_MS)};
        mss_session_count++;
        ++*mss_sessions_between(search.key.host.words[3], search.key.peer.words[3]);
        atomic_store_explicit(&tags[place], search.tag, memory_order_release);
        return &sessions[place];
    }
    return NULL;
}

void mss_session_remove(struct mss_session *session)
{
    uint16_t tag = tags[session - sessions];

    if (tag < FIRST_TAG || !atomic_compare_exchange_strong(&tags[session - sessions], &tag, BEING_WRITTEN))
        return;
    mss_session_count--;
    --*mss_sessions_between(session->key.host.words[3], session->key.peer.words[3]);
    tags[session - sessions] = FREE;
}

void mss_session_refresh(struct mss_session *session, const struct headers *headers,
                         enum mss_direction direction)
{
    uint8_t flags = headers->tcp->tcp_flags;

    if (flags & RTE_TCP_SYN_FLAG)
        session->is_finished[TO_PEER] = session->is_finished[FROM_PEER] = false;
    if (flags & RTE_TCP_FIN_FLAG)
        session->is_finished[direction] = true;

    bool is_brief = flags & (RTE_TCP_SYN_FLAG | RTE_TCP_RST_FLAG) ||
                    (session->is_finished[TO_PEER] && session->is_finished[FROM_PEER]);
    uint64_t expires_at = worker_now + milliseconds(is_brief ? BRIEF_MS : ESTABLISHED_MS);
    /* The time is written at most once a second, so that the entry stays in both workers' caches. */
    if (llabs((int64_t)(expires_at - session->expires_at)) > (int64_t)milliseconds(RENEWAL_MS))
        session->expires_at = expires_at;
}

void mss_sessions_expire_some(void)
{
    static unsigned next;

    for (unsigned i = 0; i < EXPIRY_STEP && mss_sessions_exist(); i++, next = (next + 1) % PLACES)
        if (tags[next] >= FIRST_TAG && sessions[next].expires_at < worker_now)
            mss_session_remove(&sessions[next]);
}
