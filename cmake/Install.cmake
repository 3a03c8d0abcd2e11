include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/gradwell")
set(kernel_source_dir "${CMAKE_INSTALL_DATADIR}/gradwell/src")

install(DIRECTORY include/gradwell kernels/gradwell_kernels TYPE INCLUDE)
install(DIRECTORY src/ DESTINATION "${kernel_source_dir}")
install(FILES LICENSE README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(TARGETS gradwell EXPORT gradwellTargets)
install(EXPORT gradwellTargets NAMESPACE gradwell:: DESTINATION "${package_dir}")

configure_package_config_file(cmake/gradwellConfig.cmake.in gradwellConfig.cmake
                              INSTALL_DESTINATION "${package_dir}" PATH_VARS kernel_source_dir CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(gradwellConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES "${PROJECT_BINARY_DIR}/gradwellConfig.cmake" "${PROJECT_BINARY_DIR}/gradwellConfigVersion.cmake"
              cmake/OptionalTargets.cmake cmake/Cuda.cmake cmake/NvidiaLibraries.cmake
              cmake/Distributed.cmake cmake/Serving.cmake
        DESTINATION "${package_dir}")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME "gradwell-${PROJECT_VERSION}")
  set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "/build/" "/\\\\.gpu-check/")
  include(CPack)
endif()
