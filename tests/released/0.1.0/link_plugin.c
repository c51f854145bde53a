/* The transport `c`, with version 3 of the link table written out as release 0.1.0 defined it.
 *
 * A message is one Unix datagram. Its length chooses how it is handed over, so that every answer of `send` and `poll`
 * is used: short ones are borrowed, middle ones held, and long ones lent by the sender and fetched by the receiver. */
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef struct { const void *start; size_t len; } bytes_t;
typedef struct { uint64_t call, sender, step; uint32_t len, type_and_root; uint64_t kind_and_bytes; } header_t;
typedef struct { uint32_t least, usual, largest, within_host; } sizes_t;
typedef struct { uint32_t looks, yields; } patience_t;
typedef struct { header_t header; const void *start; uint64_t token; } polled_t;
typedef void log_t(uint32_t level, bytes_t text);
typedef struct link link_t;

enum { FAILED = -1, DONE, LENT, FULL };
enum { NOTHING, BORROWED, HELD, REMOTE, RETURNED };

struct table {
    uint32_t version, score;
    const char *name;
    void (*start_logging)(log_t *, uint32_t max_level);
    bytes_t (*last_error)(void);
    bool (*probe)(bytes_t *about);
    link_t *(*open)(size_t peers);
    void (*close)(link_t *);
    bytes_t (*address)(link_t *);
    sizes_t (*sizes)(link_t *);
    bool (*connect)(link_t *, size_t peer, bytes_t address);
    int32_t (*send)(link_t *, size_t to, const header_t *, const void *payload, uint64_t ticket, uint32_t audience);
    bool (*has_room)(link_t *, size_t peer);
    int32_t (*poll)(link_t *, size_t from, polled_t *);
    const void *(*expect)(link_t *, size_t from, const header_t *, void *room, patience_t *);
    void (*release)(link_t *, uint64_t handle);
    int32_t (*fetch)(link_t *, uint64_t handle, void *into, size_t len, uint64_t ticket);
    bool (*reaches_gpu)(link_t *, size_t len);
    int32_t (*send_from_gpu)(link_t *, size_t to, const header_t *, const void *start, uint64_t ticket);
    bool (*is_gone)(link_t *, size_t peer);
    void (*abort)(link_t *, size_t peer);
};

enum { SHORT = 64, LONG = 2048, LARGEST = 8192, MAX_PEERS = 64, MAX_LOANS = 16 };

typedef struct { header_t header; char payload[LARGEST]; } datagram_t;
typedef struct { struct sockaddr_un name; socklen_t len; } address_t;

struct link {
    int socket, loans;
    bool full; /* a send was refused since the last poll */
    address_t own, peers[MAX_PEERS];
    uint64_t tickets[MAX_LOANS];
    datagram_t last;
};

static bytes_t text(const char *text) { return (bytes_t){text, strlen(text)}; }
static void start_logging(log_t *log, uint32_t max_level) { if (max_level >= 4) log(4, text("loaded the C link")); }
static bytes_t last_error(void) { return text(strerror(errno)); }
static bool probe(bytes_t *about) { *about = text("Unix datagram sockets"); return true; }

static void close_link(link_t *link)
{
    close(link->socket);
    free(link);
}

static link_t *open_link(size_t peers)
{
    link_t *link = calloc(1, sizeof *link);
    link->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    link->own = (address_t){{AF_UNIX}, sizeof link->own.name};
    /* Without a name, the kernel chooses one. */
    struct sockaddr *name = (struct sockaddr *)&link->own.name;
    if (!bind(link->socket, name, sizeof(sa_family_t)) && !getsockname(link->socket, name, &link->own.len)) return link;
    close_link(link);
    return NULL;
}

static bytes_t address(link_t *link) { return (bytes_t){&link->own, sizeof link->own}; }
static sizes_t sizes(link_t *link) { return (sizes_t){4096, 4096, LARGEST, LARGEST}; }

static bool connect_to(link_t *link, size_t peer, bytes_t address)
{
    if (peer >= MAX_PEERS || address.len != sizeof(address_t)) return errno = EINVAL, false;
    memcpy(&link->peers[peer], address.start, address.len);
    return true;
}

static int32_t send_to(link_t *link, size_t to, const header_t *header, const void *payload, uint64_t ticket, uint32_t audience)
{
    if (header->len > LARGEST || audience > 2) return errno = EINVAL, FAILED;
    struct iovec parts[] = {{(void *)header, sizeof *header}, {(void *)payload, header->len}};
    if (sendmsg(link->socket, &(struct msghdr){&link->peers[to].name, link->peers[to].len, parts, 2}, 0) < 0)
        return errno == EAGAIN ? (link->full = true, FULL) : FAILED;
    if (header->len <= LONG || link->loans == MAX_LOANS) return DONE;
    link->tickets[link->loans++] = ticket;
    return LENT;
}

static bool has_room(link_t *link, size_t peer) { return !link->full; }

static int32_t poll_link(link_t *link, size_t from, polled_t *polled)
{
    link->full = false;
    if (link->loans) return polled->token = link->tickets[--link->loans], RETURNED;
    if (recv(link->socket, &link->last, sizeof link->last, 0) < 0) return NOTHING;
    polled->header = link->last.header;
    if (polled->header.len <= SHORT) return polled->start = link->last.payload, BORROWED;
    polled->start = memcpy(malloc(polled->header.len), link->last.payload, polled->header.len);
    polled->token = (uintptr_t)polled->start;
    return polled->header.len <= LONG ? HELD : REMOTE;
}

static const void *expect(link_t *link, size_t from, const header_t *header, void *room, patience_t *patience)
{
    if (recv(link->socket, &link->last, sizeof *header, MSG_PEEK) < 0) return NULL;
    if (memcmp(&link->last.header, header, sizeof *header) || recv(link->socket, &link->last, sizeof link->last, 0) < 0) return NULL;
    return room ? memcpy(room, link->last.payload, header->len) : link->last.payload;
}

static void release(link_t *link, uint64_t handle) { free((void *)(uintptr_t)handle); }

static int32_t fetch(link_t *link, uint64_t handle, void *into, size_t len, uint64_t ticket)
{
    memcpy(into, (void *)(uintptr_t)handle, len);
    release(link, handle);
    return DONE;
}

static bool reaches_gpu(link_t *link, size_t len) { return false; }
static int32_t send_from_gpu(link_t *link, size_t to, const header_t *header, const void *start, uint64_t ticket) { abort(); }
static bool is_gone(link_t *link, size_t peer) { return false; }
static void abort_transfers(link_t *link, size_t peer) {}

const struct table *plenum_component(void)
{
    static const struct table table = {
        3, 1, "c", start_logging, last_error, probe, open_link, close_link, address, sizes, connect_to, send_to,
        has_room, poll_link, expect, release, fetch, reaches_gpu, send_from_gpu, is_gone, abort_transfers};
    return &table;
}
