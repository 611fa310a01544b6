/* Asks the control socket of this name for its status, and prints the answer. */
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

int main(int count, char **arguments) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  char answer[512] = "";
  int server = socket(AF_UNIX, SOCK_STREAM, 0);
  int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", arguments[count - 1]);
  if (connect(server, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length)) return 1;
  send(server, "status\n", 7, MSG_NOSIGNAL);
  return recv(server, answer, sizeof answer - 1, 0) <= 0 || fputs(answer, stdout) < 0;
}
