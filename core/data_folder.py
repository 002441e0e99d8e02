"""The names of what a service keeps in its data folder."""

DATABASE_FILE = "promptmill.db"
DATABASE_FILES = tuple(f"{DATABASE_FILE}{ending}" for ending in ("", "-wal", "-shm", "-lock"))
LOCK_FILE = "service.lock"
LOG_FILE = "service.log"
REDIS_SOCKET = "redis.sock"
CELL_USERS_FILE = "cells.lock"  # held by the private services that use this folder's cell cache
RUNS_FOLDER = "runs"  # each folder in it is the data folder of one run's service
RUN_ID_CHARS = 16
