#define STATUS 0
