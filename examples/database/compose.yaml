# Each fork gets these services anew, under their names, and they end with it.
services:
  db:
    image: tmpl.local/example-database/redis
    command: [redis-server, --protected-mode, "no", --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 1s
      retries: 60
