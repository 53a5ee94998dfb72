// Staysail's plugin for condor_schedd and condor_collector. It tells the sidecar that something has
// changed; the sidecar reads what from job_queue.log or the collector.
//
// Invariants:
// - It starts no thread, and has no exit handler or static destructor. Its objects are never freed.
// - Once loaded it calls only getpid, fstat and a write that does not wait. It allocates nothing
//   and opens nothing, so the daemon's user of the moment does not matter.
// - The ring is the kernel's, a named pipe. No file is mapped, so none can fill or shrink and raise
//   SIGBUS. We hold both ends, so there is no SIGPIPE. A record goes in whole or not at all.
// - It never looks at an ad, key, attribute or value, so no secret can enter the ring.
// - Every record takes a number, written or not, so that the reader sees what it missed.

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef STAYSAIL_BUILD
#error "compile this with: staysail condor build-plugin"
#endif

// 100 * major + minor of the releases whose headers declare the three classes as below.
#define STAYSAIL_OLDEST 2300
#ifndef STAYSAIL_NEWEST
#define STAYSAIL_NEWEST 2514
#endif

// HTCondor exports these and installs no header for them. All are weak, because each daemon has
// only some, and it resolves every symbol as it loads us. Each constructor registers its object.
// Only the order of the virtual functions has to match.
#define WEAK __attribute__((weak))
extern "C" WEAK const char *CondorVersion();
WEAK char *param(const char *name);
WEAK void daemon_log(int level, const char *format, ...) __asm__("__wrap_dprintf");

struct ScheddPlugin {
    WEAK ScheddPlugin();
    WEAK virtual ~ScheddPlugin();
    virtual void early_initialize() = 0;
    virtual void initialize() = 0;
    virtual void shutdown() = 0;
    virtual void update(int command, const void *ad) = 0;
    virtual void archive(const void *ad) = 0;
};

struct ClassAdLogPlugin {
    WEAK ClassAdLogPlugin();
    WEAK virtual ~ClassAdLogPlugin();
    virtual void early_initialize() = 0;
    virtual void initialize() = 0;
    virtual void shutdown() = 0;
    virtual void create(const char *key) = 0;
    virtual void destroy(const char *key) = 0;
    virtual void set(const char *key, const char *name, const char *value) = 0;
    virtual void unset(const char *key, const char *name) = 0;
    virtual void begin() = 0;
    virtual void commit() = 0;
};

struct CollectorPlugin {
    WEAK CollectorPlugin();
    WEAK virtual ~CollectorPlugin();
    virtual void initialize() = 0;
    virtual void shutdown() = 0;
    virtual void update(int command, const void *ad) = 0;
    virtual void invalidate(int command, const void *ad) = 0;
};

namespace {

// records.py is the other side of these two.
enum Kind : uint16_t { STARTED = 1, STOPPED, QUEUE, AD };
struct Record {
    uint32_t build, number;
    int32_t pid;
    uint16_t kind, command;
};
static_assert(sizeof(Record) == 16, "records must fill a page of the pipe exactly");

const int RING_BYTES = 1 << 20;

int ring = -1;
struct stat opened;
pid_t owner;
uint32_t numbered;
bool running;

void tell(Kind kind, int command = 0) {
    // A forked child has a copy of the descriptor, or has given its number to something else.
    if (!running || getpid() != owner) return;
    const int callers_errno = errno;
    struct stat now;
    if (fstat(ring, &now) == 0 && now.st_dev == opened.st_dev && now.st_ino == opened.st_ino) {
        const Record record = {STAYSAIL_BUILD, ++numbered, owner, kind,
                               static_cast<uint16_t>(command)};
        const ssize_t dropped_if_full = write(ring, &record, sizeof record);
        (void)dropped_if_full;
    }
    errno = callers_errno;
}

// Nothing is told before this: a starting schedd replays its whole queue through the hooks.
void start() {
    running = true;
    tell(STARTED);
}

struct Schedd final : ScheddPlugin {
    void early_initialize() override {}
    void initialize() override { start(); }
    void shutdown() override { tell(STOPPED); }
    void update(int command, const void *) override { tell(AD, command); }
    void archive(const void *) override {}
};

// A job costs about 50 calls, so a whole transaction is one record.
struct Queue final : ClassAdLogPlugin {
    bool in_transaction = false;

    void changed() {
        if (!in_transaction) tell(QUEUE);
    }
    void early_initialize() override {}
    void initialize() override { in_transaction = false; }
    void shutdown() override {}
    void create(const char *) override { changed(); }
    void destroy(const char *) override { changed(); }
    void set(const char *, const char *, const char *) override { changed(); }
    void unset(const char *, const char *) override { changed(); }
    void begin() override { in_transaction = true; }
    void commit() override {
        in_transaction = false;
        tell(QUEUE);
    }
};

struct Collector final : CollectorPlugin {
    void initialize() override { start(); }
    void shutdown() override { tell(STOPPED); }
    void update(int command, const void *) override { tell(AD, command); }
    void invalidate(int command, const void *) override { tell(AD, command); }
};

bool is_our_pipe(const struct stat &found) {
    return S_ISFIFO(found.st_mode) && found.st_uid == geteuid() && !(found.st_mode & 077);
}

// Returns the cause of a failure. The pipe outlasts the daemon, so the sidecar can keep it open.
const char *open_ring(const char *path) {
    const char *foreign = "it is not a private pipe of this daemon's; remove it";
    if (mkfifo(path, 0600) != 0 && errno != EEXIST) return strerror(errno);
    if (lstat(path, &opened) != 0) return strerror(errno);
    if (!is_our_pipe(opened)) return foreign;
    ring = open(path, O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    if (ring < 0) return strerror(errno);
    if (fstat(ring, &opened) != 0 || !is_our_pipe(opened)) {
        close(ring);
        return foreign;
    }
    fcntl(ring, F_SETPIPE_SZ, RING_BYTES);  // If this is refused, it only overflows sooner.
    owner = getpid();
    return nullptr;
}

// LOCALNAME is SCHEDD or COLLECTOR, unless this is a second one on the machine.
bool name_ring(char *path, int size) {
    char *folder = param("LOCK"), *daemon = param("LOCALNAME");
    const bool named =
        folder && daemon && snprintf(path, size, "%s/staysail-%s.ring", folder, daemon) < size;
    free(folder);
    free(daemon);
    return named;
}

bool has(const char *symbol) { return dlsym(RTLD_DEFAULT, symbol) != nullptr; }

#define SAY(...) (daemon_log ? daemon_log(0, "Staysail plugin: " __VA_ARGS__) : void())

__attribute__((constructor)) void load() {
    int major = 0, minor = 0;
    if (CondorVersion) sscanf(CondorVersion(), "$CondorVersion: %4d.%2d", &major, &minor);
    if (100 * major + minor < STAYSAIL_OLDEST || 100 * major + minor > STAYSAIL_NEWEST) {
        return SAY("declined: it knows HTCondor %d.%d to %d.%d, and this is %d.%d\n",
                   STAYSAIL_OLDEST / 100, STAYSAIL_OLDEST % 100, STAYSAIL_NEWEST / 100,
                   STAYSAIL_NEWEST % 100, major, minor);
    }
    const bool schedd = has("_ZN12ScheddPluginC2Ev") && has("_ZN16ClassAdLogPluginC2Ev");
    if (!param || !(schedd || has("_ZN15CollectorPluginC2Ev"))) {
        return SAY("declined: this daemon has neither a schedd's hooks nor a collector's\n");
    }
    char path[PATH_MAX];
    if (!name_ring(path, sizeof path)) return SAY("declined: LOCK is not set, or is too long\n");
    if (const char *cause = open_ring(path)) {
        return SAY("declined: cannot use %s: %s\n", path, cause);
    }
    if (schedd) {
        new Schedd;
        new Queue;
    } else {
        new Collector;
    }
    SAY("writing to %s\n", path);
}

}  // namespace
