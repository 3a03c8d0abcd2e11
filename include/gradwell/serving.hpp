// A gRPC server for models. Link gradwell::serving, which holds all that needs gRPC's headers.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gradwell/batcher.hpp"

namespace gradwell::serving {

/// Options of `Server`.
struct ServerOptions {
  std::string host = "127.0.0.1";    ///< the address to listen on; "0.0.0.0" or "::" admits other machines
  int port = 50051;                  ///< 0 takes any free port
  std::string tls_certificate = {};  ///< path of a PEM certificate; empty for no TLS
  std::string tls_key = {};          ///< path of the certificate's PEM private key; TLS needs both
  std::string tls_client_ca = {};    ///< path of a PEM CA certificate, which must have signed each client's; optional
  std::int64_t max_message_bytes = 4 << 20;  ///< the size limit of a request, and of a batch reply
  /// Threads that read requests, from 1 to 1024. Each model also has a thread of its own.
  int threads = 1;
  /// The longest that `stop` waits for clients.
  std::chrono::milliseconds grace = std::chrono::seconds(30);
};

/// Options of `Server::add_model`.
struct ModelOptions {
  Shape input_shape;                           ///< the shape of one sample, with no batch dimension
  std::string description = {};                ///< UTF-8 text that `GetModelInfo` gives to clients
  BatcherOptions batching = {.max_wait = {}};  ///< by default, no request waits for its batch to fill
};

/// An input or output of a model with named tensors.
struct TensorInfo {
  std::string name;                 ///< its key in the model's `StateDict`s
  DType dtype = DType::float32;     ///< any but a complex one
  std::optional<Shape> shape = {};  ///< the whole shape, with -1 for a size that may vary; unset for any
};

/// Options of `Server::add_named_model`.
struct NamedModelOptions {
  std::vector<TensorInfo> inputs;   ///< a request that does not fit them is refused
  std::vector<TensorInfo> outputs;  ///< what clients may ask for
  /// A promise that the first dimension of every input and output counts samples that do not affect each other.
  /// Requests may then run together.
  bool is_batched = false;
  std::string description = {};                ///< UTF-8 text that `GetModelInfo` gives to clients
  BatcherOptions batching = {.max_wait = {}};  ///< `max_queue` counts requests
};

/// A gRPC inference server, with a `Batcher` for each model. Add the models, then call `start` or `run`. Destruction
/// stops it. See docs/serving.md.
class Server {
 public:
  /// Makes a server that does not listen yet.
  /// @throws Error if a numeric option is out of range.
  explicit Server(const ServerOptions& options = {});
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  /// Adds a model, which clients ask for by `name`. The model is called once on zeros, to learn its output's shape.
  /// @param model  A module or callable from a `Tensor<float>` of `[batch, input_shape...]` on the CPU to one with a
  ///   row per sample. As in `Batcher`, an lvalue module or non-copyable lvalue must outlive the server.
  /// @throws Error if the server has started, `name` is empty or taken, an option is invalid, or the model fails on
  ///   zeros.
  template <class Model>
  void add_model(const std::string& name, Model&& model, const ModelOptions& options) {
    add(name, detail::hold_model<Tensor<float>, Tensor<float>>(std::forward<Model>(model)), options);
  }

  /// Adds a model with named inputs and outputs of any type, such as an ONNX model's `run`. Clients call it by the Open
  /// Inference Protocol, or by `Predict` too if it maps one float sample of a fixed shape to another. Such a model is
  /// called once on zeros, and is left to the first protocol if that fails.
  /// @param model  It gets tensors on the CPU, with grad mode off, and is never called on two threads at once.
  /// @throws Error if the server has started, `name` is empty or taken, or an option is invalid.
  void add_named_model(const std::string& name, const std::function<StateDict(const StateDict&)>& model,
                       const NamedModelOptions& options);

  /// Starts serving on background threads, and returns once the server listens.
  /// @throws Error if it has started before, has no model, cannot use its TLS files, or cannot listen on its address.
  void start();
  /// Refuses new requests, and returns once the accepted ones are answered. Does nothing if the server is not running.
  void stop();
  /// Starts the server, calls `on_listening`, and blocks until SIGTERM, SIGINT or `stop()` stops it. A second signal
  /// ends the process at once.
  /// @throws Error as `start` does.
  void run(const std::function<void()>& on_listening = {});

  /// The port that it listens on, which is useful after asking for port 0.
  /// @throws Error if the server has not started.
  [[nodiscard]] int port() const;
  /// The address that it listens on, as "host:port", with an IPv6 host in brackets.
  /// @throws Error if the server has not started.
  [[nodiscard]] std::string address() const;

 private:
  struct State;

  void add(const std::string& name, const std::function<Tensor<float>(const Tensor<float>&)>& model,
           const ModelOptions& options);

  std::unique_ptr<State> state_;
};

}  // namespace gradwell::serving
