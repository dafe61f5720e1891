// A plugin with state, that takes and gives memory, and that can go wrong on request.
#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int counter;
static __thread int per_thread = 5;

__attribute__((constructor)) static void construct(void) { counter = 100; }
void initialise(void) { counter += printf("ready\n"); }

int next(void) { return counter++; }
int next_per_thread(void) { return per_thread++; }
double mix(char a, double b, long c, float d, int e, int f, int g, int h, int i) { return a + b + c + d + e + f + g + h + i; }

char *shout(const char *text) {
    char *copy = strdup(text);
    for (char *at = copy; *at; at++) *at = toupper(*at);
    return copy;
}

void fill(char *bytes, size_t len, int with) { memset(bytes, with, len); }
int peek(const unsigned char *at) { return *at; }
void say(const char *text) { printf("%s", text), fprintf(stderr, "!"); }

void crash(void) { *(volatile int *)0 = counter; }
void give_up(void) { abort(); }
void leave(int status) { exit(status); }
