// Writes over the memory that an executor shares with its controller, in ways that often look like messages.
#include <stdint.h>
#include <unistd.h>

enum { FLAGS_BYTES = 2 << 20, BUSY_PAGES = 12 };

static uint64_t random_state;

static uint64_t random_below(uint64_t bound) {
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (random_state >> 16) % bound;
}

static void scribble(char *shared, uint64_t size) {
    volatile uint64_t *page = (uint64_t *)(shared + FLAGS_BYTES) + 512 * random_below(BUSY_PAGES);
    switch (random_below(6)) {
    case 0: // An event: its lap, its kind and its argument.
        for (int slot = 0; slot < 512; slot++)
            page[slot] = random_below(2) << 49 | random_below(4) << 47 | random_below(random_below(4) ? 8 : 1ul << 47);
        break;
    case 1: // A turn on a lane, whose message has the small numbers of tags and lengths.
        for (int at = 8; at < 48; at++) ((volatile char *)page)[at] = random_below(random_below(8) ? 4 : 256);
        *page = random_below(random_below(8) ? 24 : 5000) << 4 | random_below(8) * 2;
        break;
    case 2: // One more part of a message that never ends.
        *page = 4088 << 4 | 4;
        break;
    case 3:
        page[random_below(512)] = random_below(-1) << random_below(17);
        break;
    case 4:
        page[random_below(8)] = -random_below(2);
        break;
    default: // The start of any part of the file.
        ((volatile uint64_t *)shared)[(random_below(size >> 20) << 17) + 2048 * random_below(2) + random_below(64)] = random_below(-1);
    }
    if (random_below(64) == 0) usleep(50);
}
