// `without NUMBER COMMAND...` runs a command as if the kernel lacked that system call.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, atoi(argv[1]), 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter});
    return execv(argv[2], argv + 2);
}
