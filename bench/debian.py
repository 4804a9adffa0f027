"""Debian with git, curl and Python: from nothing beside mmdebstrap, and on a base beside BuildKit."""

from rig import IMAGES, TMPL, compare, docker, docker_import, mebibytes, scratch, seconds, sh, write

SUITE = "trixie"
PACKAGES = ["git", "curl", "python3"]
CHECK = "git --version && curl --version && python3 --version"
MIRROR = "apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p"

with scratch() as folder:
    mirror = sh(MIRROR, folder).strip().rstrip("/")
    sources = [f"{mirror} {SUITE}", f"{mirror} {SUITE}-updates", f"{mirror}-security {SUITE}-security"]
    write(
        folder,
        {
            "tmpl.toml": "",
            "images/debian.toml": f"bootstrap = {{ distribution = 'debian', suite = '{SUITE}' }}\n",
            "templates/app.toml": f"from = 'debian'\n[[step]]\npackages = {PACKAGES}\n[[check]]\nrun = '{CHECK}'\n",
            "sources.list": "".join(f"deb {source} main\n" for source in sources),
            "peer/Dockerfile": f"""\
FROM {IMAGES}:debian
ARG ROUND
RUN --mount=type=cache,target=/var/cache/apt --mount=type=cache,target=/var/lib/apt/lists \\
    apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \\
    -o DPkg::Options::=--force-unsafe-io {" ".join(PACKAGES)}
""",
        },
    )
    ours, nothing = f"{TMPL} build app", 'rm -rf "$TMPL_HOME" images/debian.lock root'
    strap = f"mmdebstrap --variant=apt --include={','.join(PACKAGES)} {SUITE} root sources.list"
    time = seconds(ours, folder, 3, nothing, warm=0)
    compare("Debian from nothing", time, "mmdebstrap", seconds(strap, folder, 3, nothing, warm=0), 1.5)
    print(f"  tmpl's largest process, apt's included: {mebibytes(ours, folder, nothing):.0f} MiB")

    sh(f"mmdebstrap --variant=apt {SUITE} base.tar sources.list", folder)
    docker_import("base.tar", "debian", folder)
    build = f"{docker()} build --quiet --network host --build-arg ROUND=$RANDOM$RANDOM peer && true"
    time = seconds(f"{ours} --force", folder, 3, warm=0)
    compare("packages on a base", time, "docker build", seconds(build, folder, 3), 2)
