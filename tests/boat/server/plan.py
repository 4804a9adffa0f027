"""The account's plan: what it reports, and the starts that it refuses."""

import math
import time

from .account import SIZES, USABLE, Account
from .protocol import Misuse, Refusal, Request, iso, ok

SPANS = {"minute": 60, "hour": 3600, "day": 86400}
# Sandboxes at once, starts an hour and a day, and how many of the sizes.
PLANS = {"trial": (2, 25, 75, 2), "box_20": (100, 60, 200, 3), "box_100": (300, 210, 840, 4)}
LONGEST_TTL = 30 * 86400


def windows(account: Account) -> dict[str, dict[str, int]]:
    _, hour, day, _ = PLANS[account.switches.plan]
    limits = {"minute": 1000, "hour": hour, "day": day} | account.switches.starts
    used = {name: sum(start > time.time() - span for start in account.starts) for name, span in SPANS.items()}
    return {it: {"limit": limits[it], "used": used[it], "remaining": max(limits[it] - used[it], 0)} for it in SPANS}


def running(account: Account) -> tuple[int, int]:
    active = sum(sandbox.state in (*USABLE, "provisioning") for sandbox in account.sandboxes.values())
    return active, account.switches.at_once or PLANS[account.switches.plan][0]


def allows(account: Account, size: str) -> bool:
    return size in list(SIZES)[: PLANS[account.switches.plan][3]]


def limits(account: Account, _: Request) -> tuple:
    plan, starts, (active, most) = account.switches.plan, windows(account), running(account)
    factor = 6 if account.switches.wallet else 1
    return ok(
        "limits.info",
        accessTier="trial" if plan == "trial" else "standard",
        sandboxPlanKey=plan,
        billingStatus="active",
        canStart=active < most and all(it["used"] < it["limit"] * factor for it in starts.values()),
        activeSandboxes=active,
        maxActiveSandboxes=most,
        starts={"unlimited": False, **starts},
        startLimitsWithWallet={f"per{name.title()}": it["limit"] * factor for name, it in starts.items()},
        machineTypes=[
            {"type": size, "available": allows(account, size), "reason": None if allows(account, size) else "plan"}
            for size in SIZES
        ],
    )


def me(account: Account, _: Request) -> tuple:
    user = {"id": "u_1", "accountStatus": "active", "zeroDataRetention": account.switches.zero_data_retention}
    return ok("user.info", user=user)


def checked_ttl(account: Account, ttl: int | None) -> int | None:
    if account.switches.plan == "trial" and (ttl is None or ttl > 7200):
        raise Refusal(400, "trial_auto_stop_required")
    if ttl is not None and ttl > LONGEST_TTL and account.switches.long_ttl_lowered:
        return LONGEST_TTL
    if ttl is not None and not 1 <= ttl <= LONGEST_TTL:
        raise Misuse(f"ttlSeconds is {ttl}")
    return ttl


def spend_start(account: Account, size: str, has_data: bool) -> None:
    switches, now = account.switches, time.time()
    if size not in SIZES:
        raise Misuse(f"there is no size {size}", 400, "invalid_type")
    if not allows(account, size):
        raise Refusal(
            403, "trial_machine_class_not_allowed" if switches.plan == "trial" else "machine_class_plan_required"
        )
    if has_data and size in switches.too_small:
        raise Refusal(switches.too_small_status, "type_too_small", "85 GB do not fit in 51 GB")
    refusal = None
    active, most = running(account)
    if active >= most:
        refusal = Refusal(429, "limit_reached", "too many sandboxes are running", retry_after=30)
    for name, window in windows(account).items():
        if window["used"] >= window["limit"] * (6 if switches.wallet else 1):
            wait = math.ceil(account.starts[-window["limit"]] + SPANS[name] - now)
            extras = {
                "window": name,
                "limit": window["limit"],
                "nextStartAt": iso(now + wait),
                "retryAfterSeconds": wait,
            }
            raise Refusal(429, "rate_limited", "too many starts", retry_after=wait, **extras)
    if not refusal or switches.refusals_cost:
        account.starts.append(now)
    if refusal:
        raise refusal
