#include "tool.h"
int main(void) { return STATUS; }
