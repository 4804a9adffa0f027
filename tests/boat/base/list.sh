#!/bin/bash
# A snapshot is the difference from the base, so the agent must know what that held.
set -euo pipefail
find / -xdev \( -path /tmpl -o -path /tmp -o -path /run -o -path /var/lib/apt/lists \) -prune -o -print0 >/opt/ascii/listing
