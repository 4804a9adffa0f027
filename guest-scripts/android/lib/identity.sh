# shellcheck shell=bash
# Gives the running device an Android ID of this fork's own. Needs device.sh and emulator.sh.

# Derived from the machine id, so that it lasts across stops, and a fork of this fork gets another.
own_android_id() {
    [[ -s /etc/machine-id ]] || fail "this fork has no machine id; run /etc/tmpl/boot as root"
    { cat /etc/machine-id && echo "${device:?}"; } | sha256sum | cut -c 1-16
}

claim_identity() {
    local wanted
    wanted=$(own_android_id)
    [[ $(adb_device shell settings get secure android_id) != "$wanted" ]] || return 0

    # Apps see ids from a second store, which Android makes anew if it is gone when it starts.
    adb_device shell su 0 stop
    adb_device shell su 0 rm -f /data/system/users/0/settings_ssaid.xml /data/system/users/0/settings_ssaid.xml.fallback
    adb_device shell su 0 start
    wait_for_android
    # Last, so that a start that was interrupted does all of this again.
    wait_until 120 adb_device shell settings put secure android_id "$wanted"
    [[ $(adb_device shell settings get secure android_id) == "$wanted" ]] || fail "$device did not take its new Android ID"
}
