// Sums the price of every order in a table.
#include <membench.h>

struct order {
    uint64_t id;
    uint32_t customer, price;
    char address[48];
};

MB_KERNEL(slow) {
    const struct order *orders = MB_BUFFER(orders);
    uint64_t revenue = 0;
    for (int64_t i = 0; i < MB_COUNT(orders, struct order); i++) revenue += orders[i].price;
    return revenue;
}

// The prices are stored as a column of their own.
MB_KERNEL(mended) {
    const uint32_t *price = MB_BUFFER(orders);
    uint64_t revenue = 0;
    for (int64_t i = 0; i < MB_COUNT(orders, struct order); i++) revenue += price[i];
    return revenue;
}
