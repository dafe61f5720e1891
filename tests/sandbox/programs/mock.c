// `mock SEED` stands where an executor should. It joins its socket to its standard streams, where a test plays the
// executor's part, and meanwhile scribbles on the shared memory.
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

static void *scribble_for_ever(void *file) {
    struct stat status;
    fstat((long)file, &status);
    char *shared = mmap(0, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, (long)file, 0);
    for (;;) scribble(shared, status.st_size);
}

int main(int argc, char **argv) {
    static char bytes[1 << 16];
    struct stat status;
    int supervisor = 3;
    while (fstat(supervisor, &status)) supervisor++;

    struct { struct cmsghdr header; int files[4]; } rights;
    recvmsg(supervisor, &(struct msghdr){0, 0, &(struct iovec){bytes, 8}, 1, &rights, sizeof rights}, 0);
    random_state = atol(argv[1]);
    pthread_create(&(pthread_t){0}, 0, scribble_for_ever, (void *)(long)rights.files[1]);

    for (struct pollfd ends[] = {{supervisor, POLLIN}, {0, POLLIN}}; poll(ends, 2, -1) > 0;) {
        int from = ends[0].revents ? supervisor : 0;
        long length = read(from, bytes, sizeof bytes);
        if (length <= 0 || write(from ? 1 : supervisor, bytes, length) < 0) break;
    }
}
