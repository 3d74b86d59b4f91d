---
ansible:
  playbooks:
    prepare: ../common/pods_blocked.yml
    converge: ../common/calico_firewalld.yml
    verify: ../common/pods_pass.yml
scenario:
  test_sequence:
    - destroy
    - create
    - prepare
    - converge
    - idempotence
    - verify
    - side_effect ../common/reload.yml
    - verify
    - side_effect ../common/roll_back.yml
    - destroy
