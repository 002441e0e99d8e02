from contextlib import closing

import pytest
from pydantic import ValidationError

from promptmill.core.errors import SetupError
from promptmill.core.settings import Settings
from promptmill.ledger.database import Database
from promptmill.queueing.broker import connect_redis, make_celery


@pytest.mark.parametrize("ending", ["", "/", "/2/", "?db=2", "/1?db=2"])
def test_both_redis_clients_reach_the_same_database(ending):
    location = f"redis://:pass@localhost:6400{ending}"
    ours = connect_redis(location).connection_pool.connection_kwargs
    with make_celery(location, fail_fast=True).connection_for_write() as celerys:
        assert (celerys.password, celerys.port) == (ours["password"], ours["port"])
        assert int(celerys.virtual_host) == ours.get("db", 0)


@pytest.mark.parametrize("ending", ["/zero", "/0?socket_timeout=5", "?password=x", "?ssl_ca_certs=/ca.pem", ":port"])
def test_a_redis_url_that_celery_cannot_use_is_refused(ending):
    with pytest.raises(SetupError, match="PROMPTMILL_REDIS_URL"):
        connect_redis(f"redis://localhost{ending}")


@pytest.mark.parametrize("name", ["why?", "my%20data"])
def test_the_database_is_in_the_data_folder_whatever_its_name(tmp_path, name):
    with closing(Database(Settings(data_dir=tmp_path / name).database_location)) as database:
        assert database.url.database == str(tmp_path.resolve() / name / "promptmill.db")


def test_mistyped_paths_are_explained():
    with pytest.raises(ValidationError, match="nobody's home"):
        Settings(data_dir="~no-such-user/data")
    with pytest.raises(SetupError, match="PROMPTMILL_DATABASE_URL"):
        Database("sqlite://data/promptmill.db")
