// Tries to make a socket from each place where a module's code can run before `main`.
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>

static int made;
static void try(int place) { made |= socket(AF_UNIX, SOCK_STREAM, 0) >= 0 ? place : 0; }

__attribute__((constructor(101))) static void construct(void) { try(1); }

static int chosen(void) { return made; }
static void *resolve(void) { return try(2), chosen; }
int sockets_made(void) __attribute__((ifunc("resolve")));

// The C library calls this too, from the moment that it is put in place.
void *__libc_malloc(size_t);
void *malloc(size_t size) { return try(4), __libc_malloc(size); }

int main(void) {
    printf("made ");
    printf("%d\n", sockets_made());
}
