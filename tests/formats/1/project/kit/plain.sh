#!/bin/sh
gcc -o /usr/bin/tool tool.c
