#include "world.h"

/* SplitMix64 */
static uint64_t mix(uint64_t x) {
        x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
        x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
        return x ^ (x >> 31);
}

uint64_t roll(uint64_t n) {
        world.dice += UINT64_C(0x9e3779b97f4a7c15);
        return mix(world.dice) % MAX(n, 1U);
}

usec_t roll_span(usec_t limit) {
        usec_t ceiling = limit >> roll(64 - __builtin_clzll(limit / USEC_PER_MSEC + 1));

        return ceiling / 2 + roll(ceiling / 2);
}

void digest(Bytes bytes) {
        uint64_t sum = world.now;

        for (size_t i = 0; i < bytes.size; i++)
                sum = sum * 31 + bytes.data[i];
        world.digest = mix(world.digest + sum);
}

int getentropy(void *buffer, size_t size) {
        for (size_t i = 0; i < size; i++)
                ((uint8_t *) buffer)[i] = roll(256);
        return 0;
}
