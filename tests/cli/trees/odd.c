/* Makes odd trees and lists them, in a guest and on the host alike.
 *   odd list FOLDER                       prints every attribute of everything but sockets
 *   odd change FOLDER SEED [WITHOUT]      makes random changes, but none that WITHOUT names
 *   odd socket PATH                       leaves a socket
 *   odd nest FOLDER LEVELS                nests folders */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define ANY(array) (array)[random() % COUNT(array)]
#define TEN "0123456789"
#define PATH 4096

static const char *const NAMES[] = {
    "a", "b", "c", "a b", "caf\xc3\xa9\xff", "two\nlines", TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN,
};
static const char *const XATTRS[] = {
    "security.capability", "system.posix_acl_access", "system.posix_acl_default", "user.note",
};
static const char *const CHANGES[] = {
    "folder", "folder", "folder", "file",   "file",  "append", "holes", "symlink", "hardlink",   "fifo",
    "socket", "remove", "renew",  "rename", "chmod", "chown",  "time",  "acl",     "capability", "xattr",
    "early",
};

static void print_escaped(const char *bytes, size_t length) {
    for (const unsigned char *at = (const void *)bytes; length--; at++)
        printf(*at > ' ' && *at < 127 ? "%c" : "\\%02x", *at);
    putchar(' ');
}

/* The first name under which this file was listed. */
static const char *first_name(const char *path, const struct stat *file) {
    static struct { dev_t device; ino_t inode; char *name; } seen[10000];
    static size_t count;
    for (size_t at = 0; at < count; at++)
        if (seen[at].device == file->st_dev && seen[at].inode == file->st_ino) return seen[at].name;
    seen[count].device = file->st_dev, seen[count].inode = file->st_ino, seen[count++].name = strdup(path);
    return NULL;
}

static void list(const char *path) {
    static char bytes[1 << 16];
    struct stat file;
    ssize_t length;
    if (lstat(path, &file)) err(1, "%s", path);
    if (S_ISSOCK(file.st_mode)) return;
    print_escaped(path, strlen(path));
    printf("%o %u:%u %lld ", file.st_mode, file.st_uid, file.st_gid, (long long)file.st_mtime);
    const char *first = S_ISDIR(file.st_mode) ? NULL : first_name(path, &file);
    if (first) printf("= "), print_escaped(first, strlen(first));
    if ((length = readlink(path, bytes, sizeof bytes)) > 0) print_escaped(bytes, length);
    if (S_ISREG(file.st_mode)) {
        uint32_t hash = 1;
        int descriptor = open(path, O_RDONLY);
        while ((length = read(descriptor, bytes, sizeof bytes)) > 0)
            for (ssize_t at = 0; at < length; at++) hash = hash * 31 + bytes[at];
        if (length < 0 || close(descriptor)) err(1, "%s", path);
        printf("%lld %x ", (long long)file.st_size, hash);
    }
    for (size_t at = 0; at < COUNT(XATTRS); at++)
        if ((length = lgetxattr(path, XATTRS[at], bytes, sizeof bytes)) >= 0)
            printf("%s=", XATTRS[at]), print_escaped(bytes, length);
    putchar('\n');

    struct dirent **entries;
    int count = S_ISDIR(file.st_mode) ? scandir(path, &entries, NULL, alphasort) : 0;
    if (count < 0) err(1, "%s", path);
    for (int at = 0; at < count; at++) {
        char *below, *name = entries[at]->d_name;
        if (strcmp(name, ".") && strcmp(name, "..") && asprintf(&below, "%s/%s", path, name) > 0) list(below);
    }
}

/* A path that goes through folders only, and need not exist. */
static void pick(char *path) {
    struct stat file;
    strcpy(path, ".");
    do strcat(strcat(path, "/"), ANY(NAMES));
    while (strlen(path) < 400 && !lstat(path, &file) && S_ISDIR(file.st_mode) && random() % 10);
}

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *walk) {
    (void)file, (void)kind, (void)walk;
    return remove(path);
}

static void clear(const char *path) { nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS); }

static void write_to(const char *path, int flags, off_t hole) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | flags, 0644);
    lseek(descriptor, hole, SEEK_END);
    dprintf(descriptor, "%*ld\n", (int)(random() % 1500), random());
    if (hole && random() % 2 && ftruncate(descriptor, lseek(descriptor, 0, SEEK_END) + hole)) err(1, "%s", path);
    close(descriptor);
}

/* A change that the file system refuses is just not made. */
static int change(const char *how) {
    static const mode_t modes[] = {0, 0400, 0555, 0750, 01777, 02775, 04755, 06711};
    static const unsigned ids[] = {0, 1, 50, 1000, 65534};
    static const time_t times[] = {0, 1, 1700000000, 4200000000};
    static const char *const targets[] = {"a", "../b", "/absent", "a//b/", "./" TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN};
    /* Each has a newline among its bytes. */
    static const uint32_t capability[] = {0x02000001, '\n', 0, 0, 0};
    static const uint32_t acl[] = {2, 0x70001, -1u, 0x50002, '\n', 0x40004, -1u, 0x60008, 50, 0x70010, -1u, 0x20, -1u};
    char path[PATH], other[PATH];
    struct stat file = {0};
    pick(path), pick(other), lstat(path, &file);
    int is_plain = S_ISREG(file.st_mode) || S_ISDIR(file.st_mode);
#define IS(name) !strcmp(how, name)
    if (IS("folder")) return mkdir(path, 0755);
    if (IS("file") && !S_ISDIR(file.st_mode)) unlink(path), write_to(path, O_EXCL, 0);
    if (IS("append") && S_ISREG(file.st_mode)) write_to(path, 0, 0);
    if (IS("holes") && (!file.st_mode || S_ISREG(file.st_mode))) write_to(path, 0, 200000);
    if (IS("symlink")) return symlink(ANY(targets), path);
    /* GNU tar misses the hard links of a fifo, and overlayfs may misnumber those of a symlink. */
    if (IS("hardlink") && S_ISREG(file.st_mode)) {
        /* Beside it: no layer can link to a file of another, which a renamed folder would call for. */
        strcpy(strrchr(strcpy(other, path), '/') + 1, ANY(NAMES));
        return link(path, other);
    }
    if (IS("fifo")) return mkfifo(path, 0640);
    if (IS("socket")) return clear(path), mknod(path, S_IFSOCK | 0755, 0);
    if (IS("remove")) clear(path);
    if (IS("renew")) return clear(path), mkdir(path, 0755);
    if (IS("rename")) return rename(path, other);
    if (IS("chmod") && !S_ISLNK(file.st_mode)) return chmod(path, ANY(modes));
    if (IS("chown")) return lchown(path, ANY(ids), ANY(ids));
    if (IS("time") || IS("early")) {
        struct timespec time = {IS("time") ? ANY(times) : -86400, 0}, both[] = {time, time};
        return utimensat(AT_FDCWD, path, both, AT_SYMLINK_NOFOLLOW);
    }
    if (IS("acl") && is_plain) return lsetxattr(path, XATTRS[1 + random() % 2], acl, sizeof acl, 0);
    if (IS("capability") && S_ISREG(file.st_mode)) return lsetxattr(path, XATTRS[0], capability, sizeof capability, 0);
    if (IS("xattr")) return random() % 4 ? lsetxattr(path, "user.note", "a\n=\0", 4, 0) : lremovexattr(path, "user.note");
    return 0;
}

int main(int count, char **words) {
    const char *how = count > 2 ? words[1] : "";
    if (IS("socket")) return mknod(words[2], S_IFSOCK | 0755, 0);
    if (count < 3 || chdir(words[2])) err(2, "no such folder");
    if (IS("list")) return list("."), 0;
    if (IS("nest")) {
        for (int left = atoi(words[3]); left--;)
            if (mkdir("deep-and-deeper", 0755) || chdir("deep-and-deeper")) err(1, "deep-and-deeper");
        return 0;
    }
    srandom(atoi(words[3]));
    for (int left = 400; left--;) {
        const char *next = ANY(CHANGES);
        if (count < 5 || !strstr(words[4], next)) change(next);
    }
}
