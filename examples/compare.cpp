// Says which hardware should run an MLP or an ONNX model: it measures the CPU and the GPU, and estimates an FPGA.
#include <filesystem>
#include <gradwell/io.hpp>
#include <iostream>
#include <sstream>

#include "hardware/fpga.hpp"
#include "hardware/json.hpp"
#include "hardware/measure.hpp"
#include "hardware/page.hpp"
#include "shared/options.hpp"
#include "shared/saved_mlp.hpp"

namespace gw = gradwell;
namespace fs = std::filesystem;
using namespace examples::hardware;
using examples::html::number;

namespace {

constexpr std::array<std::int64_t, 5> batches{1, 8, 32, 128, 512};
constexpr std::int64_t most_input_elements = 8 << 20;  // 32 images of 224 by 224, whose activations take a gigabyte
constexpr double most_call_seconds = 2;                // each batch is called at least eight times

struct Settings {
  std::string out;
  std::string model;
  examples::MlpFunctions functions;
  std::vector<std::string> sizes;
  bool is_quick = false;
  double budget_microseconds = 4;
  Fpga fpga;
  double cpu_watts = 65;
  double gpu_watts = 250;
  double fpga_watts = 25;
};

examples::SavedMlp model_for(const Settings& settings) {
  if (!settings.model.empty()) return examples::load_mlp(settings.model, settings.functions);
  const gw::Metadata metadata{{"activation", "relu"},
                              {"description", "The jet classifier, with random weights, which change no figure here."}};
  return examples::mlp_from(gw::nn::MLP<>({16, 64, 32, 2}).state_dict(), metadata, settings.functions);
}

/// The rest of the line of `device_report` that starts so.
std::string report_on(const std::string& start) {
  std::istringstream report(gw::device_report());
  for (std::string line; std::getline(report, line);) {
    if (line.starts_with(start)) return line.substr(start.size());
  }
  return {};
}

Hardware estimate_fpga(const examples::SavedMlp& mlp, const Settings& settings) {
  const Fpga& fpga = settings.fpga;
  const auto design = design_for(fpga, mlp.widths, mlp.functions.activation, mlp.functions.output);
  if (!design) return {"FPGA", Basis::absent, "No estimate: each layer needs a DSP, and --fpga-dsps gives too few."};
  const auto text = [](std::int64_t value) { return std::to_string(value); };
  Hardware result{"FPGA", Basis::estimated,
                  number("Estimated at %g MHz, with reuse factor ", fpga.megahertz) + text(design->reuse) +
                      (design->reuse > fpga.reuse ? " (raised to fit)" : "") + " and " + text(design->dsps) + " of " +
                      text(fpga.dsps) + " DSPs. In cycles, the latency is " + text(design->latency) +
                      ", and the interval between samples " + text(design->interval) + "."};
  for (const std::int64_t batch : batches) {
    const double seconds = static_cast<double>(design->latency + (batch - 1) * design->interval) / fpga.megahertz / 1e6;
    result.rows.push_back({.batch = batch, .mean = seconds, .p99 = seconds, .watts = settings.fpga_watts});
  }
  return result;
}

/// `ready_on(device)` gives the model there, compiled.
template <class Prepare, class Input>
std::vector<Hardware> measure_both(const Prepare& ready_on, const std::map<std::int64_t, Input>& inputs,
                                   const Settings& settings, gw::Device device) {
  const double seconds = settings.is_quick ? 0.05 : 1;
  const Hardware cpu{"CPU", Basis::measured, "Kernels: " + report_on("cpu: ") + ".",
                     measure(ready_on(gw::Device::cpu()), inputs, {gw::Device::cpu(), seconds, settings.cpu_watts})};
  Hardware gpu{"GPU", Basis::absent, gw::cuda::is_available() ? "--device cpu left it out" : report_on("no GPU: ")};
  if (device.is_cuda()) {
    gpu = {"GPU", Basis::measured, report_on(to_string(device) + ": "),
           measure(ready_on(device), inputs, {device, seconds, settings.gpu_watts})};
  }
  return {cpu, gpu};
}

/// By batch, from 1. With no dimension that can grow there is only that one, whatever its sizes.
std::map<std::int64_t, gw::StateDict> batches_for(const gw::onnx::Model& model, const Settings& settings) {
  const auto sizes = examples::parse_sizes(model, settings.sizes);
  const gw::StateDict one = examples::made_up_inputs(model, sizes);
  const gw::NoGrad no_grad;
  double seconds = 0;
  try {
    seconds = std::ranges::min(time_calls([&] { (void)model.run(one); }, 0));
  } catch (const gw::Error& error) {
    throw gw::Error(error.what() +
                    (". The inputs were made up, as " + examples::shapes_of(one) + ": give --size NAME=NUMBER"));
  }
  std::int64_t elements = 0;
  for (const auto& [name, input] : one) elements += input.numel();
  std::map<std::int64_t, gw::StateDict> inputs{{1, one}};
  for (const std::int64_t batch : batches) {
    if (batch * elements > most_input_elements || static_cast<double>(batch) * seconds > most_call_seconds) break;
    const gw::StateDict made = examples::made_up_inputs(model, sizes, batch);
    if (examples::shapes_of(made) != examples::shapes_of(one)) inputs.emplace(batch, made);
  }
  return inputs;
}

Comparison compare_onnx(const Settings& settings, gw::Device device) {
  if (!settings.functions.activation.empty() || !settings.functions.output.empty())
    throw gw::Error("--activation and --output are for an MLP's weights: an ONNX file has its own");
  const gw::onnx::Model model = gw::onnx::load(settings.model);
  const auto inputs = batches_for(model, settings);
  const auto ready_on = [&](gw::Device where) {
    // A copy for each device: a model that has seen many shapes puts off compiling, into the timed calls.
    const auto own = std::make_shared<gw::onnx::Model>(gw::nn::clone(model));
    own->to(where);
    return [own](const gw::StateDict& given) { return own->run(given); };
  };
  std::vector<Hardware> hardware = measure_both(ready_on, inputs, settings, device);
  hardware.push_back({"FPGA", Basis::absent, "No estimate: it is made only for an MLP's weights."});
  return {fs::path(settings.model).filename().string() + ", " + model.extra_repr() + ". One sample is " +
              examples::shapes_of(inputs.at(1)) + ".",
          settings.budget_microseconds / 1e6, hardware};
}

Comparison compare(const Settings& settings, gw::Device device) {
  if (examples::is_onnx(settings.model)) return compare_onnx(settings, device);
  if (!settings.sizes.empty()) throw gw::Error("--size is for an ONNX file");
  examples::SavedMlp mlp = model_for(settings);
  if (std::ranges::count(mlp.widths, 0) > 0) throw gw::Error(settings.model + ": a layer has no weights");
  std::map<std::int64_t, gw::Tensor<float>> inputs;
  for (const std::int64_t batch : batches) inputs[batch] = gw::randn({batch, mlp.widths[0]});
  const auto ready_on = [&](gw::Device where) {
    mlp.network.to(where);
    return gw::compile(mlp.network, {.assume_static = true});
  };
  std::vector<Hardware> hardware = measure_both(ready_on, inputs, settings, device);
  hardware.push_back(estimate_fpga(mlp, settings));
  return {mlp.description, settings.budget_microseconds / 1e6, hardware};
}

void print_table(const std::vector<std::vector<std::string>>& table) {
  const auto width_of = [](const std::string& text) {
    return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; });
  };
  for (const auto& cells : table) {
    for (std::size_t column = 0; column < cells.size(); ++column) {
      std::ptrdiff_t widest = 0;
      for (const auto& other : table) widest = std::max(widest, width_of(other[column]));
      std::cout << std::string(widest + 2 - width_of(cells[column]), ' ') << cells[column];
    }
    std::cout << '\n';
  }
}

void print(const Comparison& comparison) {
  std::cout << "model: " << comparison.model << "\nbudget: " << quantity(comparison.budget, "s") << '\n';
  for (const Hardware& one : comparison.hardware) {
    std::cout << '\n' << one.label() << ": " << verdict_on(comparison, one) << "\n  " << one.description << '\n';
    if (one.basis != Basis::absent) print_table(table_of(comparison, one));
  }
  std::cout << '\n';
  for (std::size_t i = 0; i < goal_names.size(); ++i)
    std::cout << "For " << goal_names[i] << ": " << advice_for(comparison, static_cast<Goal>(i)) << '\n';
}

void run(const Settings& settings, gw::Device device) {
  if (settings.out.empty()) throw gw::Error("--out is needed: name a folder for results.json and report.html");
  for (const double value : {settings.budget_microseconds, settings.fpga.megahertz, settings.cpu_watts,
                             settings.gpu_watts, settings.fpga_watts}) {
    if (value < 1e-6 || value > 1e9)
      throw gw::Error(number("a budget, clock or wattage must be from 1e-06 to 1e+09, but one is %g", value));
  }
  const fs::path folder = settings.out;
  if (std::error_code error; !fs::create_directories(folder, error) && error)
    throw gw::Error(settings.out + " cannot be a folder: " + error.message());
  const Comparison comparison = compare(settings, device);
  print(comparison);
  gw::save_text(folder / "results.json", json_of(comparison));
  gw::save_text(folder / "report.html", page_of(comparison));
  std::cout << "\nwrote " << (folder / "results.json").string() << " and " << (folder / "report.html").string() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  return examples::run_example(
      argc, argv, "Says which hardware should run an MLP or an ONNX model.", {.epochs = 0, .times_itself = true},
      {{"--out", &settings.out, "The folder for results.json and report.html"},
       {"--model", &settings.model,
        "An MLP's weights, as .safetensors, or an .onnx file; by default the jet classifier"},
       {"--size", &settings.sizes, "NAME=NUMBER, for an ONNX input's dimension that may vary; by default 1"},
       {"--activation", &settings.functions.activation,
        "Between its layers; needed unless the file's metadata names it"},
       {"--output", &settings.functions.output, "After its last layer; by default the file's, or none"},
       {"--quick", &settings.is_quick, "Time each batch for 0.05 s, not 1 s, unless a GPU's power is read"},
       {"--budget", &settings.budget_microseconds, "The latency budget, in µs"},
       {"--fpga-mhz", &settings.fpga.megahertz, "The clock of the FPGA estimate"},
       {"--fpga-reuse", &settings.fpga.reuse, "Its reuse factor, which is raised if the DSPs are too few"},
       {"--fpga-dsps", &settings.fpga.dsps, "Its budget of DSPs"},
       {"--cpu-watts", &settings.cpu_watts, "Assumed where RAPL cannot be read"},
       {"--gpu-watts", &settings.gpu_watts, "Assumed where NVML cannot be read"},
       {"--fpga-watts", &settings.fpga_watts, "Assumed"}},
      [&](const auto& options) { run(settings, options.device); });
}
