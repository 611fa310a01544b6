/* Where x86-64 puts the arguments of a HIP function: in six registers, and then on the stack. */
#include <type_traits>

struct Layout {
  int registers = 0;
  /* Counted as if the stack followed the registers. A floating-point argument makes it too large. */
  int words = 6;
  int stream = -1;

  template <class Argument> constexpr void add() {
    int length = (sizeof(Argument) + 7) / 8;
    int &next = length <= 2 && registers + length <= 6 ? registers : words;
    if (std::is_same_v<Argument, hipStream_t>) stream = next;
    next += length;
    if (std::is_floating_point_v<Argument>) words += 100;
  }
};

template <class Result, class... Arguments> constexpr Layout layout(Result (*)(Arguments...)) {
  Layout all;
  (all.add<Arguments>(), ...);
  return all;
}
