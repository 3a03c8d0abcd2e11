// Reads the table that is named, once, with text as one-hot columns. Prints the processor's seconds, and the shape.
#include <ctime>
#include <gradwell/gradwell.hpp>
#include <gradwell/io.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("expected a CSV file");
  const std::clock_t start = std::clock();
  const auto inputs = gradwell::data::read_csv(argv[1], {.text_columns = "one_hot"}).inputs;
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  std::cout << seconds << ' ' << inputs.size(0) << ' ' << inputs.size(1) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
