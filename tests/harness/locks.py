from pathlib import Path

_HOLDERS = "SELECT client_port FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND granted"


def holds_write_lock(process, database):
    if database.is_sqlite:
        inode = Path(f"{database.url.database}-lock").stat().st_ino
        locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        return any(lock[4] == str(process.pid) and lock[5].endswith(f":{inode}") for lock in locks)
    with database.read() as connection:
        port = connection.exec_driver_sql(_HOLDERS).scalar()
    return bool(port) and port in {found.laddr.port for found in process.net_connections("tcp")}
