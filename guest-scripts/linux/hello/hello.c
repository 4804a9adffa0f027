#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "greeting.h"

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    printf(GREETING ", %g\n", sqrt(atof(argv[1])));
    return 0;
}
