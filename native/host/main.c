/* membench-host LIBRARY SOCKET: the process in which a user's code runs. See ../host.c. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    if (count != 3) {
        fputs("membench starts this program by itself\n", stderr);
        return 2;
    }
    /* Not linked, so that none of its names can take the place of the user's. */
    void *library = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    void (*serve)(int, void *) = library ? (void (*)(int, void *))dlsym(library, "mb_serve") : NULL;
    if (!serve) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    serve(atoi(arguments[2]), NULL);
}
