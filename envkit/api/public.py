"""Where each public name of `envkit` lives."""

from envkit.api.auditing import Venv as Venv
from envkit.api.cache import cache_usage as cache_usage
from envkit.api.cache import prune_cache as prune_cache
from envkit.api.cache import verify_cache as verify_cache
from envkit.api.definitions import init as init
from envkit.api.definitions import schema as schema
from envkit.api.image import Image as Image
from envkit.api.listing import shipped_stacks as shipped_stacks
from envkit.api.machine import examine_machine as examine_machine
from envkit.api.opening import open_cache as open_cache
from envkit.api.registries import pull as pull
from envkit.api.sites import list_sites
from envkit.api.stack import Stack as Stack
from envkit.diagnose.explain import diagnose_log as diagnose_log
from envkit.diagnose.explain import explain_log as explain_log
from envkit.diagnose.explain import explain_text as explain_text
from envkit.diagnose.finding import Finding as Finding
from envkit.store.cache import Cache as Cache
from envkit.support.errors import BuildError as BuildError
from envkit.support.errors import EnvkitError as EnvkitError
from envkit.support.errors import FetchError as FetchError
from envkit.support.errors import InputError as InputError

sites = list_sites
