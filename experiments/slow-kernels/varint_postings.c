/* Decodes a search index's posting list: gaps between document numbers, seven bits to a byte. */
#include <membench.h>

MB_KERNEL(slow) {
    const uint8_t *p = MB_BUFFER(postings), *end = p + MB_BYTES(postings);
    uint32_t *documents = MB_BUFFER(documents), document = 0;
    int64_t n = 0;
    while (p < end) {
        uint32_t byte = *p++, gap = byte & 127;
        for (unsigned shift = 7; byte & 128 && p < end; shift += 7) {
            byte = *p++;
            gap |= (byte & 127) << (shift & 31);
        }
        documents[n++] = document += gap;
    }
    return n;
}

/* A gap's length cannot be predicted, so the continuation bit becomes arithmetic. */
MB_KERNEL(mended) {
    const uint8_t *p = MB_BUFFER(postings), *end = p + MB_BYTES(postings);
    uint32_t *documents = MB_BUFFER(documents), document = 0, shift = 0;
    int64_t n = 0;
    for (; p < end; p++) {
        uint32_t byte = *p, more = byte >> 7;
        documents[n] = document += (byte & 127) << (shift & 31);
        n += 1 - more;
        shift = (shift + 7) & -more;
    }
    return n;
}
