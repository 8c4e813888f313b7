"""A store in Redis, for workers on several machines. The log and its snapshot are one key, so eviction takes both."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tlbandit.errors import InputError

from ..migrations.stores import upgrade_redis
from .store import CLICK_MEMORY_SECONDS, FORMAT, TIMEOUT_SECONDS, Cursor, Message, Record, Reply, Store, check_format

# The hash has `first` and `last` record numbers, `base`, `base_mark`, `snapshot`, and for record N `mN` and `rN`.
_EXCHANGE = """
local state, meta, clicks = unpack(KEYS)
local format, memory, after, known_mark, mark, entry, claimant = unpack(ARGV, 1, 7)
local function get(field) return redis.call('HGET', state, field) end

local found = tonumber(redis.call('HGET', meta, 'format') or 0)
if found ~= 0 and found ~= tonumber(format) then return {found} end
if not get('base') then
  redis.call('HSET', state, 'first', 1, 'last', 0, 'base', 0, 'base_mark', mark, 'snapshot', '')
end
-- Every release reads the format here, and stays out of a store that is newer than itself.
if found == 0 then redis.call('HSET', meta, 'format', format) end
local snapshot = false
if get('m' .. after) ~= known_mark and (get('base') ~= after or get('base_mark') ~= known_mark) then
  snapshot, after = get('snapshot'), get('first') - 1
elseif entry ~= '' then
  local repeats = {}
  for place = 8, #ARGV, 2 do
    local token, reward = ARGV[place], ARGV[place + 1]
    local owner, claimed, before = string.match(redis.call('GET', clicks .. token) or '- 0 0', '(%S+) (%S+) (%S+)')
    if owner ~= claimant then before = claimed end
    if not owner then table.insert(repeats, token)
    elseif tonumber(before) > 0 then table.insert(repeats, token .. '=' .. before) end
    if owner and owner ~= claimant and tonumber(reward) > tonumber(before) then
      redis.call('SET', clicks .. token, claimant .. ' ' .. reward .. ' ' .. before, 'EX', memory)
    end
  end
  local number = get('last') + 1
  local record = table.concat(repeats, ',') .. ' ' .. entry
  redis.call('HSET', state, 'last', number, 'm' .. number, mark, 'r' .. number, record)
end
local records = {}
for number = after + 1, tonumber(get('last')) do
  table.insert(records, {number, get('m' .. number), get('r' .. number)})
end
return {found, tonumber(get('base')), get('base_mark'), records, redis.call('TIME'), snapshot}
"""
_COMPACT = """
local state, number, mark, snapshot, keep_from = KEYS[1], unpack(ARGV)
local function get(field) return redis.call('HGET', state, field) end
if get('m' .. number) == mark and tonumber(get('base')) < tonumber(number) then
  local first = tonumber(get('first'))
  redis.call('HSET', state, 'base', number, 'base_mark', mark, 'snapshot', snapshot,
    'first', math.max(first, tonumber(keep_from)))
  for old = first, keep_from - 1 do redis.call('HDEL', state, 'm' .. old, 'r' .. old) end
end
"""
# A running server may give these errors temporarily, as in a failover or when its memory or disk is full.
_TRANSIENT_MESSAGE = re.compile(r"\b(BUSY|LOADING|MASTERDOWN|MISCONF|NOREPLICAS|OOM|READONLY|TRYAGAIN)\b")
_TRANSIENT_ERRORS = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.ReadOnlyError,
    redis.exceptions.OutOfMemoryError,
    redis.exceptions.TryAgainError,
    redis.exceptions.MasterDownError,
)
_BAD_URL = (
    "this is not a Redis URL such as redis://:password@host:6379/0; write / ? # @ in a password as %2F %3F %23 %40"
)


class RedisStore(Store):
    """The store called `name` on a single Redis primary."""

    def __init__(self, url: str, name: str) -> None:
        self._prefix = f"tlbandit:{{{name}}}:"
        timeouts = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
        client = None
        try:
            parts = urlsplit(url)
            # Without these checks, part of a password could be taken for the host, or a bad database for database 0.
            is_socket = parts.scheme == "unix"
            is_cut = "@" in parts.path + parts.query + parts.fragment and bool(parts.netloc)
            if not is_cut and (is_socket or re.fullmatch(r"/?\d*/?", parts.path)):
                client = redis.Redis.from_url(url, decode_responses=True, retry=Retry(NoBackoff(), 1), **timeouts)
        except ValueError:  # The error is dropped because its message quotes the URL, which may hold a password.
            pass
        if client is None:
            raise InputError(_BAD_URL)
        self._client = client
        self._exchange, self._compact = client.register_script(_EXCHANGE), client.register_script(_COMPACT)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn redis-py's errors into `InputError` or `ConnectionError`, leaving out the URL and its password."""
        try:
            yield
        except redis.AuthenticationError as error:
            raise InputError(f"Redis refused the login: {error}") from error
        except redis.exceptions.AskError as error:
            raise InputError("this Redis is a cluster, which is not supported; use a single primary") from error
        except redis.RedisError as error:
            if _is_tls_fault(error):
                raise InputError(f"the TLS connection to Redis is refused: {error}") from error
            if isinstance(error, _TRANSIENT_ERRORS) or _TRANSIENT_MESSAGE.search(str(error)):
                # After a failover the open socket leads to a replica, and only a new one finds the primary.
                self._client.connection_pool.disconnect()
                raise ConnectionError(f"Redis is not available: {error}") from error
            raise InputError(f"Redis refuses to be a store: {error}") from error

    def exchange(self, message: Message) -> Reply:
        keys = [self._prefix + key for key in ("state", "meta", "click:")]
        values: list = [FORMAT, CLICK_MEMORY_SECONDS, *message.cursor, message.mark, message.entry, message.claimant]
        values += [part for claim in message.clicks for part in claim]
        with self._translating_errors():
            found, *reply = self._exchange(keys, values)
            while not reply:
                check_format(found, "the Redis store")
                upgrade_redis(self._client, self._prefix, FORMAT, message.mark)
                found, *reply = self._exchange(keys, values)
        base_number, base_mark, records, (seconds, microseconds), snapshot = reply
        return Reply(
            Cursor(base_number, base_mark),
            snapshot if isinstance(snapshot, str) else None,
            [Record(number, mark, *text.split(" ", 1)) for number, mark, text in records],
            int(seconds) + int(microseconds) / 1e6,
        )

    def compact(self, cursor: Cursor, snapshot: str, keep_from: int) -> None:
        with self._translating_errors():
            self._compact([self._prefix + "state"], [*cursor, snapshot, keep_from])


def _is_tls_fault(error: BaseException | None) -> bool:
    """Return whether an error came from a certificate that one side rejects. redis-py reports that as an outage."""
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return True
        if isinstance(error, ssl.SSLError) and re.search("CERTIFICATE|UNKNOWN_CA", str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False
